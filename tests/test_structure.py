"""Imports and includes go one way, between packages and between files."""

import ast
import re
from graphlib import TopologicalSorter

from support import ROOT

PACKAGE = ROOT / "selfprof"
NATIVE = PACKAGE / "_native"

# Each may import those on earlier lines.
LAYERS = [
    {"_support", "_native"},
    {"_model", "_host"},
    {"_symbols", "_formats"},
    {"_record", "_reports"},
    {"_analysis"},
    {"_outputs"},
    {"_profiler"},
    {"_web", "_launch"},
    {"_cli"},
    {"contrib"},
]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(it): it for it in PACKAGE.rglob("*.py")} | {"selfprof._native._core": None}


def imports_of(path):
    """Wherever they stand: in a function, or for the type checker alone."""
    for node in ast.walk(ast.parse(path.read_text())) if path else ():
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            if node.module in MODULES:
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in MODULES else node.module


IMPORTS = {name: set(imports_of(path)) for name, path in MODULES.items()}


def test_a_package_imports_only_lower_ones():
    height = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    assert set(height) == {it.parent.name for it in PACKAGE.glob("*/__init__.py")}
    for name, imported in IMPORTS.items():
        own = name.partition(".")[2].partition(".")[0]
        for other in imported if own in height else ():
            theirs = other.partition(".")[2].partition(".")[0]
            assert theirs == own or height.get(theirs, len(LAYERS)) < height[own], (name, other)


def test_no_python_files_form_a_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(MODULES) > 100


def test_no_c_files_form_a_cycle():
    """A source file and its header count as one. core.h is everyone's, through records.h."""
    includes = {}
    for path in NATIVE.rglob("*.[ch]"):
        unit = path.name if path.stem == "core" else str(path.relative_to(NATIVE).with_suffix(""))
        for header in re.findall(r'#include "(.+)\.h"', path.read_text()):
            assert (NATIVE / f"{header}.h").exists()
            includes.setdefault(unit, set()).update({header} - {unit})
    assert len(list(TopologicalSorter(includes).static_order())) > 40
