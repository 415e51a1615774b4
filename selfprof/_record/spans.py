"""Spans: units of work, such as requests, whose labels may be known only once they are under way.

A sample carries only the span's id. The collector looks the labels up a moment later.
"""

from itertools import count

from selfprof._record.labels import SPAN_BYTES
from selfprof._support.text import Labels

_MAX_SPANS = 200_000  # beyond this, as when the collector is starved, new ones have no labels

_ids = count(1)
_known: dict[int, "Span"] = {}
_closed: list[int] = []
_closed_earlier: list[int] = []


class Span:
    """While `labels.current` holds `value`, samples belong to this span. Close it when it ends."""

    __slots__ = ("id", "value")

    def __init__(self) -> None:
        self.id = next(_ids)
        self.value = self.id.to_bytes(SPAN_BYTES)
        if len(_known) < _MAX_SPANS:
            _known[self.id] = self

    def labels(self) -> Labels:
        """Called by the collector, before or after the span is closed."""
        return ()

    def close(self) -> None:
        if self.id in _known:
            _closed.append(self.id)


def find(span_id: int) -> Span | None:
    return _known.get(span_id)


def labels_of(span_id: int) -> Labels:
    span = _known.get(span_id)
    return span.labels() if span else ()


def forget_closed() -> None:
    """Call it after each drain. A span is kept until one drain has begun after its end."""
    for span_id in _closed_earlier:
        _known.pop(span_id, None)
    _closed_earlier[:] = _closed
    del _closed[: len(_closed_earlier)]
