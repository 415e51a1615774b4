"""A sampling profiler that a Python program runs on itself.

PYTEST_DONT_REWRITE, or pytest would warn when a launcher has imported this package before it.
"""

from selfprof._support.imports import standard_library as _standard_library

with _standard_library():
    from typing import TYPE_CHECKING

    from selfprof._analysis.profile import Profile, Sample
    from selfprof._model.profile import Frame
    from selfprof._profiler.api import dump, profile, snapshot, start, stats, stop
    from selfprof._record.labels import labels
    from selfprof._support.errors import Error, FormatError, OptionError, UnsupportedError

if TYPE_CHECKING:
    from selfprof._analysis.loading import load, merge, read_samples
del TYPE_CHECKING  # it is no part of the interface

__all__ = [
    "Error",
    "FormatError",
    "Frame",
    "OptionError",
    "Profile",
    "Sample",
    "UnsupportedError",
    "dump",
    "labels",
    "load",
    "merge",
    "profile",
    "read_samples",
    "snapshot",
    "start",
    "stats",
    "stop",
]


def __getattr__(name: str) -> object:
    """Reading profiles is optional: it needs protobuf and the symbolizer."""
    if name not in __all__:
        raise AttributeError(f"module 'selfprof' has no attribute {name!r}")
    with _standard_library():
        from selfprof._analysis import loading

    return getattr(loading, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """`%load_ext selfprof` calls this."""
    from selfprof.contrib.ipython import install

    install(shell)
