"""Decides which native frames a profile shows. A hidden frame's time goes to its caller."""

from fnmatch import fnmatchcase

from selfprof._model.recording import Module, Role
from selfprof._support.options import Options
from selfprof._symbols.plumbing import is_plumbing

_C_LIBRARY = ("libc.so", "libc-2.", "libpthread", "ld-linux", "ld-2.", "ld-musl", "libc.musl")


def is_trampoline(jit_name: str) -> bool:
    """Whether `python -X perf` made this code. The Python frame beside it says the same."""
    return jit_name.startswith("py::")


def is_cython_wrapper(symbol: str) -> bool:
    """Whether this unpacks the arguments of a `def`. Its body may or may not be inlined there."""
    return "__pyx_pw_" in symbol


def names_library(wanted: str, path: str) -> bool:
    """Whether `wanted` is the file's name, a start of it, its package, its path or a glob."""
    *directories, basename = path.split("/")
    is_glob = any(character in wanted for character in "*?[")
    if is_glob and fnmatchcase(path if "/" in wanted else basename, wanted):
        return True
    if wanted in (path, basename) or basename.startswith((wanted + ".", wanted + "-")):
        return True
    for index in reversed(range(len(directories))):
        if directories[index] in ("site-packages", "dist-packages"):
            directories = directories[index + 1 : index + 2]
            break
    else:  # not installed: a checkout, where only a package's own extensions count
        directories = directories[-2:] if ".cpython-" in basename or ".abi3" in basename else []
    return wanted in directories or f"{wanted}.libs" in directories


class Visibility:
    """Which frames of one module are hidden."""

    def __init__(self, module: Module, options: Options) -> None:
        basename = module.path.rpartition("/")[2]
        self._by_request = any(names_library(wanted, module.path) for wanted in options.hide)
        self._tidy = not options.interpreter_frames
        self._is_interpreter = module.interpreter
        self._is_ffi = basename.startswith("libffi")
        self._is_ours = "/selfprof/_native/_core." in module.path
        self._starts_threads = basename.startswith((*_C_LIBRARY, "python"))

    def hides_all(self, role: Role) -> bool:
        """Whether frames in this role are hidden whatever their names, which saves finding them."""
        starts_python = role == "root" and (self._starts_threads or self._is_interpreter)
        wraps_python = role == "between" and self._is_ours  # as it does for the work of a pool
        return self._by_request or (self._tidy and (starts_python or wraps_python))

    def hides_unnamed(self, is_stub: bool) -> bool:
        return self._tidy and (is_stub or self._is_interpreter or self._is_ffi)

    def hides(self, name: str) -> bool:
        if not self._tidy:
            return False
        return name != "ffi_call" if self._is_ffi else is_plumbing(name, self._is_interpreter)
