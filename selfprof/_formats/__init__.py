"""Profiles as bytes, one module per format. A format is imported when it is first used."""

import os

from selfprof._model.errors import OptionError
from selfprof._model.options import SPOOL
from selfprof._model.profile import ProfileData

_ENCODERS = {
    ".pb.gz": "pprof.writer",
    ".pprof": "pprof.writer",
    ".html": "html",
    ".svg": "svg",
    ".folded": "folded",
    ".speedscope.json": "speedscope",
    ".firefox.json": "firefox",
    ".txt": "text",
}
SUFFIXES = (*_ENCODERS, SPOOL)


def suffix_of(path: str | os.PathLike[str]) -> str:
    """The suffix that picks the format of `path`, in lower case."""
    name = os.fsdecode(path)
    for suffix in SUFFIXES:
        if name.lower().endswith(suffix):
            return suffix
    raise OptionError(
        f"cannot tell the format of {name!r}: the name must end in one of {', '.join(SUFFIXES)}"
    )


def encode(data: ProfileData, suffix: str) -> bytes:
    """The content of a file with that suffix."""
    if suffix == SPOOL:
        raise OptionError(
            "a .spool is written while sampling, as the output of start() or profile(); "
            f"a finished profile can be written as {', '.join(_ENCODERS)}"
        )
    module = __import__(f"{__name__}.{_ENCODERS[suffix]}", fromlist=["_"])
    content: bytes = module.encode(data)
    return content
