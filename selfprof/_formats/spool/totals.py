"""Adding up a spool's samples, from its columns, without making an object of each."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from operator import add
from typing import Literal

from selfprof._formats.spool.decoder import Block
from selfprof._formats.spool.levels import Heap, rows_of
from selfprof._formats.spool.missed import noting_missed_waits
from selfprof._model.memory import few_levels, few_readings
from selfprof._model.profile import ProcessMemory, Reading
from selfprof._model.recording import (
    RawFrame,
    Recording,
    Row,
    Window,
    pack_stack,
    unpack_stack,
)
from selfprof._support.memo import Memo, numbering
from selfprof._support.text import Labels

MAX_TIMED_SAMPLES = 250_000
_MAX_NOTICES = 100
_MAX_HELD_READINGS = 4096
_FIRST_GRAIN_NS = 100_000_000

# The table of sums has one integer for a key and one for a value. That is faster than
# tuples and lists, and gives the garbage collector nothing to walk.
_NUMBER_BITS = 32  # key: time, then the numbers of the label set and of the stack
_TIME_SHIFT = 2 * _NUMBER_BITS
_SUM_BITS = 100  # value: those of a row, each signed


HeapView = Literal["level", "change", "since start"]


def add_up(
    blocks: Iterable[Block], *, timed: bool = False, heap: HeapView = "level", levels: bool = True
) -> Iterator[Recording]:
    """One Recording for each process in the spool, which is usually one.

    With `timed`, samples keep their times. Once there are too many for that, equal samples that
    are near in time are added up, and a notice says how near.

    What is live is that of the last block. As a "change", it is less that of the first. "since
    start" adds what was allocated before the first block's segment, if the spool has that.
    `levels` also gives what was live at some earlier times.
    """
    totals = None
    for block in blocks:
        if totals and not totals.belongs(block.window):
            yield totals.recording()
            totals = None
        totals = totals or _Totals(block.window, timed, _Memory(heap, levels))
        totals.add(block)
    if totals:
        yield totals.recording()


class _Totals:
    def __init__(self, first: Window, timed: bool, memory: "_Memory") -> None:
        self._memory = memory
        self._first = first
        self._start_ns: int | None = None
        self._end_ns = self._duration_ns = self._system_ns = 0
        self._notices: dict[str, None] = {}
        self._tables = _Tables()
        self._sums: dict[int, int] = {}
        self._timed = timed
        self._grain_ns = 0  # times are rounded down to this; 0 keeps them as they are
        self._limit = MAX_TIMED_SAMPLES

    def belongs(self, window: Window) -> bool:
        first = self._first
        return (window.pid, window.value_types) == (first.pid, first.value_types)

    def add(self, block: Block) -> None:
        window = block.window
        if self._start_ns is None and (window.duration_ns or block.stacks):
            self._start_ns = window.start_ns
        self._end_ns = max(self._end_ns, window.start_ns + window.duration_ns)
        self._duration_ns += window.duration_ns
        self._system_ns += window.system_ns
        if window.notices and len(self._notices) < _MAX_NOTICES:
            self._notices.update(dict.fromkeys(window.notices))
        if window.memory:
            self._memory.add(window.memory, block.heap)
        if not block.stacks:
            return
        keys = self._tables.keys(block)
        if self._timed:
            keys = map(add, keys, self._time_keys(block))
            if block.window.mode == "wall" and not self._grain_ns:
                keys = _kept_apart(keys)
        sums, known = self._sums, self._sums.get
        for key, value in zip(keys, map(Memo(_pack).__getitem__, block.values), strict=True):
            sums[key] = known(key, 0) + value
        if self._timed and len(sums) > self._limit:
            self._coarsen()

    def _time_keys(self, block: Block) -> Iterable[int]:
        if not self._grain_ns:
            return [time_ns << _TIME_SHIFT for time_ns in block.times_ns()]
        first, last = map(self._time_key, block.extent_ns())
        return repeat(first) if first == last else map(self._time_key, block.times_ns())

    def _time_key(self, time_ns: int) -> int:
        origin = self._start_ns or 0
        rounded = origin + max(0, time_ns - origin) // self._grain_ns * self._grain_ns
        return rounded << _TIME_SHIFT

    def _coarsen(self) -> None:
        """Halve the table, or get as near to that as the number of distinct stacks allows."""
        span_ns = self._end_ns - (self._start_ns or 0)
        while len(self._sums) > self._limit // 2 and self._grain_ns * 50 <= span_ns:
            self._grain_ns = self._grain_ns * 5 or _FIRST_GRAIN_NS
            time_keys, mask = Memo(self._time_key), (1 << _TIME_SHIFT) - 1
            coarser: dict[int, int] = {}
            for key, value in self._sums.items():
                key = time_keys[key >> _TIME_SHIFT] + (key & mask)
                coarser[key] = coarser.get(key, 0) + value
            self._sums = coarser
        self._limit = max(MAX_TIMED_SAMPLES, len(self._sums) * 3 // 2)

    def recording(self) -> Recording:
        notices = list(self._notices)
        if self._grain_ns:
            notices.append(
                f"the spool is long, so sample times are rounded to {self._grain_ns / 1e9:g} s; "
                "load a shorter time range for exact ones"
            )
        window = self._first._replace(
            start_ns=self._start_ns or self._first.start_ns,
            duration_ns=self._duration_ns,
            system_ns=self._system_ns,
            notices=tuple(notices),
            memory=self._memory.process(),
        )
        stacks, label_sets = list(self._tables.stacks), list(self._tables.label_sets)
        mask, values = (1 << _NUMBER_BITS) - 1, Memo(partial(_unpack, len(window.value_types)))
        rows = [
            Row(
                stacks[key & mask],
                label_sets[key >> _NUMBER_BITS & mask],
                values[value],
                key >> _TIME_SHIFT,
            )
            for key, value in self._sums.items()
        ]
        self._sums.clear()
        rows += self._memory.rows(window, self._tables, self._timed)
        window = window._replace(levels=self._memory.levels(window, self._tables))
        return noting_missed_waits(Recording(window, list(self._tables.frames), rows))


class _Memory:
    """Resident memory over time; and the heap at the end, at its peak and at some other times."""

    def __init__(self, view: HeapView, with_levels: bool) -> None:
        self._view, self._with_levels = view, with_levels
        self._process: ProcessMemory | None = None
        self._readings: list[Reading] = []
        self._heaps: dict[int, Heap] = {}  # by time
        self._peak: tuple[Reading, Heap] | None = None

    def add(self, process: ProcessMemory, heap: Heap | None) -> None:
        self._process, last = process, process.last
        self._readings += process.readings
        if len(self._readings) > _MAX_HELD_READINGS:
            self._readings = list(few_readings(self._readings))
        if heap:
            time_ns = max(
                last.time_ns, max(self._heaps, default=0) + 1
            )  # the clock may be set back
            self._heaps = few_levels({**self._heaps, time_ns: heap})
            if not self._peak or last.peak_live >= self._peak[0].peak_live:
                self._peak = last, heap

    def process(self) -> ProcessMemory | None:
        return self._process and self._process._replace(readings=few_readings(self._readings))

    def rows(self, window: Window, tables: "_Tables", timed: bool) -> Iterator[Row]:
        if not self._peak:
            return
        (start_ns, first), (end_ns, last) = min(self._heaps.items()), max(self._heaps.items())
        reading, peak = self._peak
        parts = [(last, last.live_values(), end_ns), (peak, peak.peak_values(), reading.time_ns)]
        if self._view == "change":
            parts.append((first, first.live_values(-1), end_ns))
        if self._view == "since start":
            parts.append((first, first.allocated_values(), start_ns))
        for heap, values, time_ns in parts:
            restack = tables.restacker(heap.frames)
            yield from rows_of(values, window.value_types, time_ns if timed else 0, restack)

    def levels(self, window: Window, tables: "_Tables") -> tuple[tuple[int, list[Row]], ...]:
        types = window.value_types
        return tuple(
            (time_ns, list(rows_of(it.live_values(), types, 0, tables.restacker(it.frames))))
            for time_ns, it in self._heaps.items()
            if self._with_levels
        )


def _kept_apart(keys: Iterable[int]) -> Iterator[int]:
    """Move equal keys a nanosecond apart.

    If they were added up, the waits of two threads of one name would seem to be one longer wait.
    """
    seen: dict[int, int] = {}
    for key in keys:
        seen[key] = earlier = seen.get(key, -1) + 1
        yield key + (earlier << _TIME_SHIFT)


def _pack(values: tuple[int, ...]) -> int:
    return sum([value << _SUM_BITS * place for place, value in enumerate(values)])


def _unpack(count: int, packed: int) -> tuple[int, ...]:
    half, values = 1 << _SUM_BITS - 1, []
    for _ in range(count):
        packed, value = divmod(packed + half, 2 * half)
        values.append(value - half)
    return tuple(values)


class _Tables:
    """Gives the frames, stacks and label sets of every segment one numbering.

    Each gets its number at its first use, since later records may yet complete the others.
    """

    def __init__(self) -> None:
        self.frames: Memo[RawFrame, int] = numbering()
        self.stacks: Memo[bytes, int] = numbering()
        self.label_sets: Memo[Labels, int] = numbering()
        self._their_frames: list[RawFrame] = []
        self._their_stacks: list[bytes] = []

    def restacker(self, their_frames: list[RawFrame]) -> Callable[[bytes], bytes]:
        number = Memo[int, int](lambda it: self.frames[their_frames[it]]).__getitem__
        return Memo[bytes, bytes](lambda it: pack_stack(map(number, unpack_stack(it)))).__getitem__

    def keys(self, block: Block) -> Iterator[int]:
        """The key of each row, without its time."""
        frames, stacks, label_sets = self.frames, self.stacks, self.label_sets
        if block.frames is not self._their_frames:
            self._their_frames = their_frames = block.frames
            self._frame_number = Memo[int, int](lambda it: frames[their_frames[it]]).__getitem__
        if block.stack_table is not self._their_stacks:  # the label table is new then, too
            self._their_stacks = their_stacks = block.stack_table
            their_labels, renumber = block.label_table, self._frame_number
            self._stack_key = Memo[int, int](
                lambda it: stacks[pack_stack(map(renumber, unpack_stack(their_stacks[it])))]
            ).__getitem__
            self._label_key = Memo[int, int](
                lambda it: label_sets[their_labels[it]] << _NUMBER_BITS
            ).__getitem__
        return map(add, map(self._stack_key, block.stacks), map(self._label_key, block.labels))
