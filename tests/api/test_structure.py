"""The direction of imports, and the manual's examples."""

import ast
import re

import pytest
from support import ROOT, run_python

MAY_IMPORT = {
    "_model": set(),
    "_native": set(),
    "_record": {"_model", "_native"},
    "_symbols": {"_model"},
    "_formats": {"_model"},
    "_profiler": {"_model", "_record", "_symbols", "_formats"},
    "contrib": {"_model", "_profiler"},
    "_cli": {"_model", "_symbols", "_formats", "_profiler"},
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": source
    for page in PAGES
    for number, source in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        modules = []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (
            name.partition(".")[2].split(".")[0]
            for name in modules
            if name.split(".")[0] == "selfprof"
        )


def test_imports_go_one_way():
    layers = {it.parent.name for it in (ROOT / "selfprof").glob("*/__init__.py")}
    assert layers == set(MAY_IMPORT)
    for layer, allowed in MAY_IMPORT.items():
        for path in (ROOT / "selfprof" / layer).rglob("*.py"):
            assert set(imported_layers(path)) <= allowed | {layer}, path


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manuals_examples_run(tmp_path, name):
    assert "Traceback" not in run_python(tmp_path, EXAMPLES[name]).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manuals_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [it for it in targets if not (page.parent / it).exists()] == []
