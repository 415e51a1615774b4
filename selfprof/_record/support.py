"""Tells whether this installation can sample, and whether its interpreter has a GIL."""

import os
import sys

from selfprof._support.errors import UnsupportedError

FREE_THREADED = "t" in getattr(sys, "abiflags", "")  # Windows has no abiflags

_CORE = "selfprof._native._core"


def require_extension() -> None:
    """Raise UnsupportedError, with the cause, unless the C core can be used from here."""
    if cause := _unsupported_platform() or _import_failure():
        raise UnsupportedError(
            f"sampling is not available: {cause}. Profiles can still be loaded and reported"
        )


def _unsupported_platform() -> str | None:
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    if sys.implementation.name != "cpython":
        return f"it needs CPython, and this is {sys.implementation.name}"
    if sys.version_info >= (3, 16):
        return "this version of selfprof knows CPython up to 3.15"
    if (machine := os.uname().machine) not in ("x86_64", "aarch64"):
        return f"it needs x86_64 or aarch64, and this is {machine}"
    if sys.maxsize < 2**32:
        return "it needs a 64-bit Python"
    if _in_subinterpreter():
        return (
            "this is a subinterpreter. Start selfprof in the main one (mod_wsgi: "
            "WSGIApplicationGroup %{GLOBAL}; uWSGI: --single-interpreter)"
        )
    return None


def _in_subinterpreter() -> bool:
    """Asked before the import, since the core and cffi keep one state for the whole process."""
    if is_main := getattr(sys.modules["_thread"], "_is_main_interpreter", None):
        return not is_main()
    try:
        interpreters = __import__("_xxsubinterpreters")
    except ImportError:  # the core has a check of its own, which sees fewer cases
        return False
    return bool(interpreters.get_current() != interpreters.get_main())


def _import_failure() -> str | None:
    try:
        import _cffi_backend  # noqa: F401 (the core imports it from C, where no freezer looks)

        import selfprof._native._core  # noqa: F401
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == _CORE:
            return "selfprof was installed without its C extension, or for another Python"
        return f"the C extension cannot be loaded ({error})"
    return None
