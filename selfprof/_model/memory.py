"""Merges the memory of profiles.

Live memory is a level, not an amount, so the values of one process's intervals are not added up.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from selfprof._model import label_keys
from selfprof._model.profile import (
    INUSE_OBJECTS,
    INUSE_SPACE,
    PEAK_SPACE,
    IndexedSample,
    Level,
    Location,
    ProcessMemory,
    ProfileData,
    Reading,
    ValueType,
)
from selfprof._support.pacing import breathe
from selfprof._support.text import Labels

SPACE, SAMPLE_BYTES = ValueType("space", "bytes"), 512 << 10  # the period of a heap profile
MAX_READINGS = 256  # of one process
MAX_LEVELS = 12

_LIVE_TYPES, _PEAK_TYPES = (INUSE_OBJECTS, INUSE_SPACE), (PEAK_SPACE,)

_Stack = tuple[int, ...]
_Rows = dict[tuple[_Stack, Labels], tuple[tuple[int, ...], int]]  # values, and a time
_Item = TypeVar("_Item")


def few_readings(readings: Sequence[Reading]) -> tuple[Reading, ...]:
    """The last of each equal step of time, with the highest peak of that step."""
    if len(readings) <= MAX_READINGS:
        return tuple(readings)
    start_ns = readings[0].time_ns
    step_ns = abs(readings[-1].time_ns - start_ns) // (MAX_READINGS // 2) + 1
    kept: dict[int, Reading] = {}
    for it in readings:
        step = (it.time_ns - start_ns) // step_ns
        kept[step] = it._replace(peak_live=max(it.peak_live, kept.get(step, it).peak_live))
    return tuple(kept.values())[-MAX_READINGS:]


def few_levels(by_time: dict[int, _Item]) -> dict[int, _Item]:
    """Keeps the first and the last, and drops those whose neighbours are nearest in time."""
    times = sorted(by_time)
    while len(times) > MAX_LEVELS:
        del times[min(range(1, len(times) - 1), key=lambda n: times[n + 1] - times[n - 1])]
    return {it: by_time[it] for it in times}


def joined(first: ProcessMemory, second: ProcessMemory) -> ProcessMemory:
    """Combine two stretches of one process's memory, which may come in either order."""
    later = max(second, first, key=lambda it: it.last.time_ns)
    return later._replace(
        readings=few_readings(sorted({*first.readings, *second.readings})),
        levels=tuple(few_levels({it.time_ns: it for it in first.levels + second.levels}).values()),
    )


def level_of(
    time_ns: int, samples: Iterable[IndexedSample], column: int, locations: list[Location]
) -> Level:
    sums: Counter[tuple[_Stack, int]] = Counter()
    for stack, labels, values, _ in samples:
        breathe()
        if values[column]:
            sums[stack, bytes_per_sample(labels)] += values[column]
    located = locations.__getitem__
    return Level(time_ns, [((*map(located, it),), size, each) for (it, each), size in sums.items()])


def bytes_per_sample(labels: Labels) -> int:
    """The variance of a sample's bytes is about that many times this."""
    value = dict(labels).get(label_keys.BYTES_PER_SAMPLE, 0)
    return value if isinstance(value, int) and value > 0 else 0


class _Best:
    """The rows of whichever stretch ranks highest. Parts of one stretch complete each other."""

    def __init__(self, types: tuple[ValueType, ...]) -> None:
        self.types = types
        self.rank = (-1, -1)
        self.rows: _Rows = {}

    def offer(
        self,
        rank: tuple[int, int],
        samples: list[IndexedSample],
        present: tuple[ValueType, ...],
        renumber: Callable[[_Stack], _Stack],
    ) -> None:
        if rank < self.rank:
            return
        columns = [present.index(it) for it in self.types]
        rows: _Rows = {}
        for stack, labels, values, time_ns in samples:
            breathe()
            if any(picked := [values[it] for it in columns]):
                key = renumber(stack), labels
                known = rows[key][0] if key in rows else [0] * len(picked)
                rows[key] = tuple(map(sum, zip(known, picked, strict=True))), time_ns
        self.rows = {**self.rows, **rows} if rank == self.rank else rows
        self.rank = rank


class Levels:
    """For a merge: it keeps each process's latest live rows, and those of its highest peak."""

    def __init__(self) -> None:
        self._processes: dict[int, ProcessMemory] = {}
        self._best: dict[int, tuple[_Best, _Best]] = {}

    def take(
        self, data: ProfileData, renumber: Callable[[_Stack], _Stack]
    ) -> Iterator[IndexedSample]:
        """Yields the samples that are left to add up, and must be read to its end.

        The levels of an unknown process, as in another program's profile, are among those.
        """
        types = data.value_types
        has_levels = all(it in types for it in _LIVE_TYPES + _PEAK_TYPES)
        columns = [types.index(it) for it in _LIVE_TYPES + _PEAK_TYPES] if has_levels else []
        pids = Counter(it.pid for it in data.memory)
        taken: dict[object, list[IndexedSample]] = {it: [] for it in pids if pids[it] == 1}
        for sample in data.samples:
            if columns and any(sample.values[it] for it in columns):
                rows = taken.get(dict(sample.labels).get(label_keys.PID))
                if rows is not None:
                    rows.append(sample)
                    rest = [0 if n in columns else it for n, it in enumerate(sample.values)]
                    sample = sample._replace(values=tuple(rest))
            yield sample
        for process in data.memory:
            if columns and process.pid in taken:
                rows, end_ns = taken[process.pid], process.last.time_ns
                live, peak = self._best.setdefault(
                    process.identity, (_Best(_LIVE_TYPES), _Best(_PEAK_TYPES))
                )
                live.offer((end_ns, 0), rows, types, renumber)
                peak.offer((process.peak_live, end_ns), rows, types, renumber)
                if not process.levels:
                    level = level_of(end_ns, rows, types.index(INUSE_SPACE), data.locations)
                    process = process._replace(levels=(level,))
            known = self._processes.get(process.identity)
            self._processes[process.identity] = joined(known, process) if known else process

    def samples(self, types: tuple[ValueType, ...]) -> Iterator[IndexedSample]:
        for pair in self._best.values():
            for best in pair:
                for (stack, labels), (values, time_ns) in best.rows.items():
                    by_type = dict(zip(best.types, values, strict=True))
                    spread = tuple(by_type.get(it, 0) for it in types)
                    if any(spread):
                        yield IndexedSample(stack, labels, spread, time_ns)

    def processes(self) -> tuple[ProcessMemory, ...]:
        return tuple(self._processes.values())
