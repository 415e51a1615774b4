"""Adding up a spool's samples, from its columns, without making an object of each."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from operator import add

from selfprof._formats.spool.decoder import Block
from selfprof._formats.spool.reader import Progress, blocks
from selfprof._model.recording import (
    RawFrame,
    RawSample,
    Recording,
    Window,
    pack_stack,
    unpack_stack,
)
from selfprof._support.memo import Memo, numbering
from selfprof._support.text import Labels

MAX_TIMED_SAMPLES = 250_000
_MAX_NOTICES = 100
_FIRST_GRAIN_NS = 100_000_000

# The table of sums has one integer for a key and one for a value. That is faster than
# tuples and lists, and gives the garbage collector nothing to walk.
_NUMBER_BITS = 32  # key: time, then the numbers of the label set and of the stack
_TIME_SHIFT = 2 * _NUMBER_BITS
_SUM_BITS = 100  # value: wall time, weight and count, each signed


def add_up(
    path: str,
    since: float | None = None,
    until: float | None = None,
    *,
    timed: bool = False,
    progress: Progress | None = None,
) -> Iterator[Recording]:
    """One Recording for each process in the spool, which is usually one.

    With `timed`, samples keep their times. Once there are too many for that, equal samples that
    are near in time are added up, and a notice says how near.
    """
    totals = None
    for block in blocks(path, since, until, progress=progress):
        if totals and not totals.belongs(block.window):
            yield totals.recording()
            totals = None
        totals = totals or _Totals(block.window, timed)
        totals.add(block)
    if totals:
        yield totals.recording()


class _Totals:
    def __init__(self, first: Window, timed: bool) -> None:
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
        return (window.pid, window.mode, window.event) == (first.pid, first.mode, first.event)

    def add(self, block: Block) -> None:
        window = block.window
        if self._start_ns is None and (window.duration_ns or block.stacks):
            self._start_ns = window.start_ns
        self._end_ns = max(self._end_ns, window.start_ns + window.duration_ns)
        self._duration_ns += window.duration_ns
        self._system_ns += window.system_ns
        if window.notices and len(self._notices) < _MAX_NOTICES:
            self._notices.update(dict.fromkeys(window.notices))
        if not block.stacks:
            return
        keys = self._tables.keys(block)
        if self._timed:
            keys = map(add, keys, self._time_keys(block))
        sums, known = self._sums, self._sums.get
        for key, value in zip(keys, _pack_values(block), strict=True):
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
        )
        stacks, label_sets = list(self._tables.stacks), list(self._tables.label_sets)
        mask, values = (1 << _NUMBER_BITS) - 1, Memo(_unpack_values)
        samples = [
            RawSample(
                stacks[key & mask],
                label_sets[key >> _NUMBER_BITS & mask],
                *values[value],
                key >> _TIME_SHIFT,
            )
            for key, value in self._sums.items()
        ]
        self._sums.clear()
        return Recording(window, list(self._tables.frames), samples)


def _pack_values(block: Block) -> list[int]:
    columns = (block.counts, block.weights, block.walls_ns)
    if all(column.count(column[0]) == len(column) for column in columns):  # usual with timers
        return [_pack(*(column[0] for column in columns))] * len(block.counts)
    return list(map(_pack, *columns))


def _pack(count: int, weight: int, wall_ns: int) -> int:
    return (((wall_ns << _SUM_BITS) + weight) << _SUM_BITS) + count


def _unpack_values(packed: int) -> tuple[int, int, int]:
    half = 1 << _SUM_BITS - 1
    rest, count = divmod(packed + half, 2 * half)
    wall_ns, weight = divmod(rest + half, 2 * half)
    return count - half, weight - half, wall_ns


class _Tables:
    """Gives the frames, stacks and label sets of every segment one numbering."""

    def __init__(self) -> None:
        self.frames: Memo[RawFrame, int] = numbering()
        self.stacks: Memo[bytes, int] = numbering()
        self.label_sets: Memo[Labels, int] = numbering()
        self._their_frames: list[RawFrame] = []
        self._their_stacks: list[bytes] = []
        self._frame_numbers: list[int] = []
        self._stack_keys: list[int] = []
        self._label_keys: list[int] = []
        self._unchanged = True  # the first segment's frames keep their numbers

    def keys(self, block: Block) -> Iterator[int]:
        """The key of each sample, without its time."""
        if block.frames is not self._their_frames:
            self._their_frames, self._frame_numbers, self._unchanged = block.frames, [], True
        for frame in block.frames[len(self._frame_numbers) :]:
            self._unchanged &= self.frames[frame] == len(self._frame_numbers)
            self._frame_numbers.append(self.frames[frame])
        if block.stack_table is not self._their_stacks:  # the label table is new then, too
            self._their_stacks, self._stack_keys, self._label_keys = block.stack_table, [], []
        stack_keys, label_keys = self._stack_keys, self._label_keys
        new = block.stack_table[len(stack_keys) :]
        stack_keys += map(
            self.stacks.__getitem__, new if self._unchanged else map(self._renumber, new)
        )
        for labels in block.label_table[len(label_keys) :]:
            label_keys.append(self.label_sets[labels] << _NUMBER_BITS)
        return map(
            add,
            map(stack_keys.__getitem__, block.stacks),
            map(label_keys.__getitem__, block.labels),
        )

    def _renumber(self, stack: bytes) -> bytes:
        return pack_stack(map(self._frame_numbers.__getitem__, unpack_stack(stack)))
