"""The direction of imports."""

import ast

from support import ROOT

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
