"""Profiles as bytes, one module per format. A format is imported when it is first used."""

import os

from selfprof._model.profile import ProfileData
from selfprof._support.errors import OptionError
from selfprof._support.options import SPOOL

_ENCODERS = {
    ".pb.gz": "_formats.pprof.writer",
    ".pprof": "_formats.pprof.writer",
    ".html": "_reports.html",
    ".svg": "_reports.svg",
    ".folded": "_formats.folded",
    ".speedscope.json": "_formats.speedscope",
    ".firefox.json": "_formats.firefox",
    ".txt": "_reports.text",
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
    module = __import__(f"selfprof.{_ENCODERS[suffix]}", fromlist=["_"])
    content: bytes = module.encode(data)
    return content
