"""Adding up a spool's samples, from its columns, without making an object of each."""

from collections.abc import Iterable, Iterator
from itertools import repeat

from selfprof._formats.spool.decoder import Block
from selfprof._formats.spool.reader import Progress, blocks
from selfprof._model.recording import (
    Labels,
    RawFrame,
    RawSample,
    Recording,
    Window,
    pack_stack,
    unpack_stack,
)

MAX_TIMED_SAMPLES = 250_000
_MAX_NOTICES = 100
_FIRST_GRAIN_NS = 100_000_000

_Sums = dict[tuple[bytes, Labels, int], list[int]]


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
        self._stacks = _Stacks()
        self._sums: _Sums = {}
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
        sums = self._sums
        keys = zip(self._stacks.of(block), block.labels, self._times(block), strict=False)
        for key, count, weight, wall_ns in zip(
            keys, block.counts, block.weights, block.walls_ns, strict=True
        ):
            row = sums.get(key)
            if row is None:
                sums[key] = [count, weight, wall_ns]
            else:
                row[0] += count
                row[1] += weight
                row[2] += wall_ns
        if self._timed and len(sums) > self._limit:
            self._coarsen()

    def _times(self, block: Block) -> Iterable[int]:
        if not self._timed:
            return repeat(0)
        if not self._grain_ns:
            return block.times_ns()
        first, last = map(self._round, block.extent_ns())
        return repeat(first) if first == last else map(self._round, block.times_ns())

    def _round(self, time_ns: int) -> int:
        origin = self._start_ns or 0
        return origin + max(0, time_ns - origin) // self._grain_ns * self._grain_ns

    def _coarsen(self) -> None:
        """Halve the table, or get as near to that as the number of distinct stacks allows."""
        span_ns = self._end_ns - (self._start_ns or 0)
        while len(self._sums) > self._limit // 2 and self._grain_ns * 50 <= span_ns:
            self._grain_ns = self._grain_ns * 5 or _FIRST_GRAIN_NS
            finer, self._sums = self._sums, {}
            for (stack, labels, time_ns), row in finer.items():
                known = self._sums.setdefault((stack, labels, self._round(time_ns)), row)
                if known is not row:
                    known[:] = known[0] + row[0], known[1] + row[1], known[2] + row[2]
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
        samples = []
        while self._sums:  # emptied as we go, to keep the peak down
            (stack, labels, time_ns), (count, weight, wall_ns) = self._sums.popitem()
            samples.append(RawSample(stack, labels, count, weight, wall_ns, time_ns))
        samples.reverse()
        return Recording(window, list(self._stacks.frames), samples)


class _Stacks:
    """Renumbers the stacks of every segment into one list of frames."""

    def __init__(self) -> None:
        self.frames: dict[RawFrame, int] = {}
        self._their_frames: list[RawFrame] = []
        self._their_stacks: list[bytes] = []
        self._numbers: list[int] = []
        self._stacks: list[bytes] = []
        self._unchanged = True  # the first segment's frames keep their numbers

    def of(self, block: Block) -> Iterator[bytes]:
        if block.frames is not self._their_frames:
            self._their_frames, self._numbers, self._unchanged = block.frames, [], True
        for frame in block.frames[len(self._numbers) :]:
            number = self.frames.setdefault(frame, len(self.frames))
            self._unchanged &= number == len(self._numbers)
            self._numbers.append(number)
        if block.stack_table is not self._their_stacks:
            self._their_stacks, self._stacks = block.stack_table, []
        new = block.stack_table[len(self._stacks) :]
        self._stacks += new if self._unchanged else map(self._renumber, new)
        return map(self._stacks.__getitem__, block.stacks)

    def _renumber(self, stack: bytes) -> bytes:
        return pack_stack(map(self._numbers.__getitem__, unpack_stack(stack)))
