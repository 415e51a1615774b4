"""The heap of a segment. The spool has its changes, and a reader wants what they add up to."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from selfprof._model.profile import MEMORY_TYPES, ValueType
from selfprof._model.recording import RawFrame, Row
from selfprof._support.pacing import breathe
from selfprof._support.text import Labels

_MAX_ROWS = 1 << 20

_Key = tuple[bytes, Labels]


class Heap(NamedTuple):
    """At the end of one window. Nothing in it changes later."""

    frames: list[RawFrame]
    live: dict[_Key, tuple[int, int]]  # objects and bytes
    to_peak: dict[_Key, int]  # what the window's peak had, beyond that
    allocated_before: dict[_Key, tuple[int, int]]  # the segment began, if its writer says

    def live_values(self, sign: int = 1) -> Iterator[tuple[_Key, tuple[int, ...]]]:
        """These three give values in the order of MEMORY_TYPES."""
        return ((key, (0, 0, sign * n, sign * size, 0)) for key, (n, size) in self.live.items())

    def peak_values(self) -> Iterator[tuple[_Key, tuple[int, ...]]]:
        for key in {**self.live, **self.to_peak}:
            if size := self.live.get(key, (0, 0))[1] + self.to_peak.get(key, 0):
                yield key, (0, 0, 0, 0, size)

    def allocated_values(self) -> Iterator[tuple[_Key, tuple[int, ...]]]:
        return ((key, (*values, 0, 0, 0)) for key, values in self.allocated_before.items())


def has_heap(types: tuple[ValueType, ...]) -> bool:
    return types[1 : 1 + len(MEMORY_TYPES)] == MEMORY_TYPES


def rows_of(
    found: Iterable[tuple[_Key, tuple[int, ...]]],
    types: tuple[ValueType, ...],
    time_ns: int = 0,
    restack: Callable[[bytes], bytes] = bytes,
) -> Iterator[Row]:
    rest = (0,) * (len(types) - 1 - len(MEMORY_TYPES))
    for (stack, labels), values in found:
        breathe()
        yield Row(restack(stack), labels, (0, *values, *rest), time_ns)


class HeapChanges:
    def __init__(self, frames: list[RawFrame]) -> None:
        self._heap = Heap(frames, {}, {}, {})
        self._is_shared = True  # with a block, so it must be copied before it changes

    def add(self, rows: Iterable[Row]) -> None:
        if self._is_shared:
            self._heap = self._heap._replace(live=self._heap.live.copy(), to_peak={})
            self._is_shared = False
        _, live, to_peak, allocated = self._heap
        for stack, labels, (_, made, made_size, objects, size, peak, *_), _ in rows:
            key = stack, labels
            _add_pair(live, key, objects, size)
            _add_pair(allocated, key, made, made_size)
            if peak:
                to_peak[key] = to_peak.get(key, 0) + peak
        if max(len(live), len(to_peak), len(allocated)) > _MAX_ROWS:
            raise ValueError("its tables are too large")

    def end_window(self) -> Heap:
        if self._is_shared and self._heap.to_peak:
            self._heap = self._heap._replace(to_peak={})
        self._is_shared = True
        return self._heap


def _add_pair(sums: dict[_Key, tuple[int, int]], key: _Key, objects: int, size: int) -> None:
    if objects or size:
        known = sums.pop(key, (0, 0))
        if any(pair := (known[0] + objects, known[1] + size)):
            sums[key] = pair
