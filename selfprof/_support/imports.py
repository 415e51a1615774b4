"""Gives our imports the standard library, even if the program has a file of the same name.

Such a file is neither run nor displaced: afterwards the program imports its own, as it would have.
This module may itself import only what Python has built in.
"""

import sys
from _frozen_importlib_external import PathFinder
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_listed: dict[str, frozenset[str]] = {}


def _standard_names_in(folder: str) -> frozenset[str]:
    if folder not in _listed:
        try:
            names = sys.modules["nt" if "nt" in sys.builtin_module_names else "posix"].listdir(
                folder or "."
            )
        except (OSError, TypeError, ValueError):
            names = []
        _listed[folder] = sys.stdlib_module_names & {it.partition(".")[0] for it in names}
    return _listed[folder]


class standard_library:
    """A context manager. Unless a name is shadowed, it does nothing."""

    def __enter__(self) -> None:
        home = getattr(sys, "_stdlib_dir", None)
        ahead = sys.path.index(home) if home in sys.path else 0
        self._path, self._thread = sys.path[ahead:], get_ident()
        names = {name for folder in sys.path[:ahead] for name in _standard_names_in(folder)}
        self._shadowed = {it for it in names if _is_shadowed(it, sys.path[:ahead])}
        self._displaced = self._take_modules()
        if self._shadowed:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def __exit__(self, *exception: object) -> None:
        if self._shadowed:
            sys.meta_path.remove(self)
            self._take_modules()
            sys.modules.update(self._displaced)

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        is_ours = name in self._shadowed and get_ident() == self._thread
        return PathFinder.find_spec(name, self._path) if is_ours else None

    def _take_modules(self) -> "dict[str, ModuleType]":
        names = (
            [it for it in list(sys.modules) if it.partition(".")[0] in self._shadowed]
            if self._shadowed
            else []
        )
        return {name: sys.modules.pop(name) for name in names}


def _is_shadowed(name: str, folders: list[str]) -> bool:
    """A folder without an __init__.py shadows nothing, nor does a file whose name is taken."""
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.origin is None or name in sys.builtin_module_names:
        return False
    loaded = getattr(sys.modules.get(name), "__spec__", spec)
    return loaded is not None and loaded.origin == spec.origin
