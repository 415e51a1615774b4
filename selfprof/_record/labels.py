"""Labels, kept where the signal handler can read them: as bytes, in one ContextVar.

The bytes are the id of a span, then those of a tracer's current span if there is one, then one
marshalled dict for each open block, outermost first.

Entering a block appends to them and leaving cuts its part off, so a block has no state of its own,
and any number of threads and tasks can be inside it.
"""

import marshal
from collections.abc import Callable
from contextvars import ContextVar
from io import BytesIO
from typing import Any, TypeVar

from selfprof._model.label_keys import OTHER
from selfprof._support.errors import OptionError
from selfprof._support.text import MAX_LABELS, label_pairs

SPAN_BYTES = 8
NO_LABELS = bytes(SPAN_BYTES)

_MAX_PLAIN_BYTES = 1024  # a longer block has its texts cut at once
_VERSION = 2  # of marshal: later ones refer back to earlier objects
_SQUEEZED = marshal.dumps(None, _VERSION)  # follows labels that were merged to fit
_TRACED = b"{s"  # a tracer's ids are a dict of bytes, so that no block can be taken for them
_TRACE_BYTES = len(marshal.dumps({b"trace_id": bytes(32), b"span_id": bytes(16)}, _VERSION))
_MAX_BYTES = 4608 - _TRACE_BYTES  # what the handler copies, less the room for those ids

current: ContextVar[bytes] = ContextVar("selfprof.labels", default=NO_LABELS)
_before_squeeze: ContextVar[Any] = ContextVar("selfprof.outer_labels", default=(NO_LABELS, None))
trace_finders: list[Callable[[], bytes]] = []  # one at most: it gives `encode_trace` or nothing

_Function = TypeVar("_Function", bound=Callable[..., Any])


class labels:
    """Label the samples taken inside a `with` block, or inside a function that it decorates.

    Blocks nest, and the innermost value of a key wins. Labels follow asyncio tasks and greenlets.
    An int stays a number; any other value becomes text.
    """

    __module__ = "selfprof"
    __slots__ = ("_encoded",)

    def __init__(self, /, **values: object) -> None:
        for value in values.values():
            if type(value) is not str and (type(value) is not int or value.bit_length() > 63):
                values = dict(label_pairs(values))
                break
        if len(values) > MAX_LABELS:
            raise OptionError(f"at most {MAX_LABELS} labels can be given, not {len(values)}")
        self._encoded = encoded = marshal.dumps(values, _VERSION)
        if len(encoded) > _MAX_PLAIN_BYTES:
            self._encoded = encode(dict(label_pairs(values)))

    def __enter__(self) -> None:
        value = current.get() + self._encoded
        current.set(value if len(value) <= _MAX_BYTES else _squeeze(value))

    def __exit__(self, *exception: object) -> None:
        value = current.get()
        outer = value.removesuffix(self._encoded)
        if len(outer) < len(value):
            current.set(outer)
        elif value.endswith(_SQUEEZED):
            value, earlier = _before_squeeze.get()
            _before_squeeze.set(earlier or (NO_LABELS, None))
            current.set(value)
            follow_trace()
        else:  # generators can leave their blocks out of order
            before, _, after = value.rpartition(self._encoded)
            current.set(before + after)

    def __call__(self, function: _Function) -> _Function:
        from selfprof._record.decorating import decorate  # `inspect` is slow to import

        return decorate(function, self)  # type: ignore[return-value]


def _squeeze(value: bytes) -> bytes:
    _before_squeeze.set((current.get(), _before_squeeze.get()))
    blocks = blocks_of(value)
    pairs = list(decode(blocks).items())
    merged = dict(pairs[-MAX_LABELS:])
    if len(pairs) > MAX_LABELS:
        merged[OTHER] = OTHER  # becomes a notice
    return value.removesuffix(blocks) + encode(merged) + _SQUEEZED


def blocks_of(value: bytes) -> bytes:
    """Returns the blocks' part of a value: what follows the span's id and a tracer's ids."""
    return value[SPAN_BYTES + _TRACE_BYTES * value.startswith(_TRACED, SPAN_BYTES) :]


def encode_trace(trace_id: str, span_id: str) -> bytes:
    """The ids should have 32 and 16 hex digits. Those of a faulty generator are cut to fit."""
    ids = {b"trace_id": trace_id[-32:].encode(), b"span_id": span_id[-16:].encode()}
    return marshal.dumps(ids, _VERSION)


def follow_trace() -> None:
    """Call it when the tracer's current span has changed, or `current` has been replaced."""
    for find in trace_finders:
        value = current.get()
        current.set(value[:SPAN_BYTES] + find() + blocks_of(value))


def encode(values: dict[str, Any]) -> bytes:
    return marshal.dumps(values, _VERSION)


def decode(encoded: bytes) -> dict[str, str | int]:
    """The labels in what follows the span."""
    merged: dict[str, object] = {}
    blocks = BytesIO(encoded)
    while blocks.tell() < len(encoded):
        merged.update(marshal.load(blocks) or ())
    return dict(pair for item in merged.items() for pair in label_pairs(dict([item])))
