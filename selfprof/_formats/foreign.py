"""Profiles in formats that selfprof does not read: what each is, and how to convert it."""

import re

from selfprof._support.errors import FormatError

_HEAD_BYTES = 4096
_WITH_PPROF = "convert it with `go tool pprof -proto -output new.pb.gz [PROGRAM] FILE`"

# A pattern for the start of the file, and what to say.
_FORMATS = (
    (
        # A marshalled dict, whose first key is a file, a line and a function.
        rb"[{\xfb][)\xa9]\x03[zZaAut\xfa\xda\xe1\xc1\xf5\xf4]",
        "it is a cProfile (pstats) file, which has callers but no whole stacks. "
        "`python -m flameprof --format=log FILE > new.folded` estimates those, "
        "and `python -m pstats FILE` shows the file as it is",
    ),
    (
        # The words 0 and 3, of 32 or 64 bits, in either byte order.
        rb"\0{4}\x03\0{3}|\0{7}\x03|\0{8}\x03\0{7}|\0{15}\x03",
        f"it is a CPU profile in pprof's older format, as gperftools writes it: {_WITH_PPROF}",
    ),
    (
        rb"heap profile: *\d|heap_v2/\d",
        f"it is a heap profile in pprof's older text format: {_WITH_PPROF}",
    ),
    (
        rb"\S+ profile: total \d+\r?\n|--- (?:contention|mutex|threadz|heapz)",
        f"it is a profile in pprof's older text format: {_WITH_PPROF}, or fetch it without ?debug",
    ),
    (
        rb"MOJ[\0-\x08]",
        "it is in Austin's binary format, MOJO: convert it with `mojo2austin FILE new.austin`",
    ),
    (
        rb"PERFILE2",
        "it is a file of Linux perf: convert it with "
        "`perf script -i FILE | stackcollapse-perf.pl > new.folded`",
    ),
)


def refuse(content: bytes) -> None:
    """Raise FormatError if this is one of them."""
    for pattern, message in _FORMATS:
        if re.match(pattern, content[:_HEAD_BYTES]):
            raise FormatError(message)
