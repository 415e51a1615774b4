"""Spans: units of work, such as requests, whose labels may be known only once they are under way.

A sample carries only the span's id. `posts` gives the store the labels of that id.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

from selfprof._record.labels import SPAN_BYTES, current
from selfprof._support.system import time

_MAX_SPANS = 200_000  # beyond this many at once, new ones get their labels only when they end

_ids = count(1)
under_way: dict[int, "Span"] = {}
watchers: list[Callable[["Span"], None]] = []  # each is told of a span as it begins


class Span:
    """While `labels.current` holds `value`, samples belong to this span."""

    __slots__ = ("greenlet", "id", "outer_labels", "source", "value")

    source: object  # the host's object that its labels come from
    began: float  # by time.monotonic()
    seconds: float | None  # once it has ended
    greenlet: tuple[Callable[[], Any], int] | None  # in wall mode: weakly, and with its thread

    def __init__(self) -> None:
        # The id is the time of the start, to 65 us, so that a dump knows the age without Python.
        self.id = time.monotonic_ns() & ~0xFFFF | next(_ids) & 0xFFFF
        self.value = self.id.to_bytes(SPAN_BYTES)
        self.outer_labels: bytes | None = b""  # that it is counted with; None if it is not counted
        self.greenlet = None
        if len(under_way) < _MAX_SPANS:
            under_way[self.id] = self
        for watcher in watchers:
            watcher(self)

    def marshalled_labels(self) -> bytes:
        """As `labels.encode` gives them, or empty while they are unknown. Any thread may ask."""
        return b""


def after_fork() -> None:
    """Of the parent's spans, only that of the thread which forked goes on in the child."""
    watchers.clear()
    for number in under_way.keys() - {int.from_bytes(current.get()[:SPAN_BYTES])}:
        under_way.pop(number, None)
