"""Has the core read a known stack, before any signal relies on its idea of the interpreter."""

import sys
from contextvars import Context

from selfprof._formats.spool.decoder import decode_totals
from selfprof._model.recording import PythonFrame, unpack_stack
from selfprof._native._core import lib
from selfprof._record import labels
from selfprof._record.subscriptions import Totals
from selfprof._support.errors import UnsupportedError
from selfprof._support.options import Options

_Place = tuple[str, str, int]


def run() -> None:
    totals = Totals(Options(), max_bytes=1 << 20)
    try:
        totals.open()
        totals.describe(1, ())
        expected = Context().run(_labelled)
        _, frames, rows = decode_totals(totals.take_whole())
    finally:
        totals.forget()
    for row in rows:
        stack = [frames[index] for index in unpack_stack(row.stack)]
        found = [(*it.code[:2], it.line) for it in stack if isinstance(it, PythonFrame)]
        if found[: len(expected)] == expected and ("test", 1) in row.labels:
            return
    version = sys.version.split()[0]
    raise UnsupportedError(
        f"selfprof cannot read the stacks of this Python ({version}), whose internals differ from "
        "those it was built for: reinstall it from source, with pip's --no-binary selfprof"
    )


def _labelled() -> list[_Place]:
    with labels.labels(test=1):
        return next(_sample() for _ in "1")  # a generator, called through C


def _sample() -> list[_Place]:
    return lib.sp_sample_here() or [_place(1), _place(2), _place(3)]


def _place(depth: int) -> _Place:
    frame = sys._getframe(depth)
    return frame.f_globals["__name__"], frame.f_code.co_qualname, frame.f_lineno
