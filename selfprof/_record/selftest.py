"""Has the core read a known stack, before any signal relies on its idea of the interpreter."""

import sys
from contextvars import Context

from selfprof._model.recording import PythonFrame, unpack_stack
from selfprof._native._core import lib
from selfprof._record import labels
from selfprof._record.decode import Decoder
from selfprof._support.errors import UnsupportedError

_Place = tuple[str, str, int]


def run(decoder: Decoder) -> None:
    expected = Context().run(_labelled)
    rows, heap = decoder.take(settle=False)
    for *_, start, middle, end, _, _ in rows:
        frames = [decoder.frames[index] for index in unpack_stack(heap[start:middle])]
        found = [(*it.code[:2], it.line) for it in frames if isinstance(it, PythonFrame)]
        pairs = labels.decode(heap[middle + labels.SPAN_BYTES : end])
        if found[: len(expected)] == expected and pairs == {"test": 1}:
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
