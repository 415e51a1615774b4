"""Whether this installation can sample."""

import os
import sys

from selfprof._model.errors import UnsupportedError


def require_extension() -> None:
    """Raise UnsupportedError, with the cause, unless the C core can be imported."""
    try:
        import selfprof._native._core  # noqa: F401
    except ImportError as error:
        raise UnsupportedError(
            f"sampling is not available: {_cause(error)}. Profiles can still be loaded and reported"
        ) from None


def _cause(error: ImportError) -> str:
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    if sys.implementation.name != "cpython":
        return f"it needs CPython, and this is {sys.implementation.name}"
    if sys.version_info >= (3, 16):
        return "this version of selfprof knows CPython up to 3.15"
    if os.uname().machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return f"it needs a 64-bit Python on x86_64 or aarch64, and this is {os.uname().machine}"
    if isinstance(error, ModuleNotFoundError) and error.name == "selfprof._native._core":
        return "selfprof was installed without its C extension"
    return f"the C extension cannot be loaded ({error})"
