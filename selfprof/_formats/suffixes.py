"""The end of a file's name picks its format."""

import os

from selfprof._support.errors import OptionError

PPROF, SPOOL = ".pb.gz", ".spool"
FINISHED = (
    PPROF,
    ".pprof",
    ".html",
    ".svg",
    ".folded",
    ".speedscope.json",
    ".firefox.json",
    ".txt",
)
"""The formats that a finished profile can be written in."""


def suffix_of(path: str | os.PathLike[str]) -> str:
    """Returns the suffix in lower case."""
    name, known = os.fsdecode(path), (*FINISHED, SPOOL)
    for suffix in known:
        if name.lower().endswith(suffix):
            return suffix
    raise OptionError(
        f"cannot tell the format of {name!r}: the name must end in one of {', '.join(known)}"
    )
