"""Shapes profiles for Pyroscope, which makes a series of each label set and limits their size.

A push can be cut into parts. A scrape is one profile, so it is thinned if it is too large.
"""

import heapq
import re
from collections.abc import Iterator
from operator import add

from selfprof._formats.pprof import writer
from selfprof._model import label_keys
from selfprof._model.memory import SAMPLE_BYTES, SPACE
from selfprof._model.operations import aggregate, keep_types
from selfprof._model.profile import (
    MEMORY_TYPES,
    PEAK_SPACE,
    SAMPLES,
    WALL,
    IndexedSample,
    ProfileData,
    ValueType,
)
from selfprof._support.memo import Memo
from selfprof._support.options import EVENTS
from selfprof._support.pacing import breathe, paced
from selfprof._support.text import Labels

# By default, Pyroscope never takes over 16,000 samples, or 2 MiB of a profile and its labels.
MAX_SAMPLES, MAX_BYTES = 16_000, 3 << 19
_PART_SAMPLES, _PART_FRAMES = 8000, 500_000  # a guess at what fits, to spare a second encoding

# It takes 30 label names in a series. A push adds five, and a scraper those of its target.
PUSHED_NAMES, SCRAPED_NAMES = 25, 20
_NO_SERIES = (*label_keys.OF_TRACES, label_keys.PID)  # it keeps the ids apart, and drops numbers
_OWN_KEYS = (*label_keys.OF_REQUESTS, label_keys.THREAD, *label_keys.OF_WAITS)

_MEASURES = (WALL.name, *EVENTS)  # no other type makes a flame graph
_HEADER = ("period_type", "period", "start_ns", "duration_ns", "system_ns", "command", "notices")
_NOT_IN_KEY = re.compile(r"^(?=\d|$)|^__+|[^A-Za-z0-9_]")
_NUMBER = re.compile(r"\d+")
_SORTED_AT_ONCE = 256


class Relabeller:
    """`left_out` has the keys that some series had no room for."""

    def __init__(self, process_labels: Labels, max_names: int) -> None:
        self.of_process = [it for it in _valid(process_labels) if it[0] not in _NO_SERIES]
        self.left_out: set[str] = set()
        self._first = {*_OWN_KEYS, *dict(self.of_process)}
        self._max_names = max_names

    def relabel(self, data: ProfileData) -> ProfileData:
        fitted = Memo(self._fitted)
        samples = [IndexedSample(it[0], fitted[it[1]], it[2]) for it in paced(data.samples)]
        # Pyroscope has no use for what else a profile carries, and each part would repeat it.
        header = {name: getattr(data, name) for name in _HEADER}
        return aggregate(ProfileData(data.value_types, data.locations, samples, **header))

    def notices(self) -> tuple[str, ...]:
        text = "labels were left out, as a series of Pyroscope has no room for so many"
        return (f"{text}: {', '.join(sorted(self.left_out)[:20])}",) if self.left_out else ()

    def _fitted(self, labels: Labels) -> Labels:
        pairs = _valid(labels)
        keys = [key for key, _ in pairs if key not in _NO_SERIES]
        extra = sorted(keys, key=lambda it: it not in self._first)[self._max_names :]
        self.left_out.update(extra)
        return tuple([it for it in pairs if it[0] not in extra])


def _valid(labels: Labels) -> Labels:
    """Pyroscope ignores numbers and refuses odd keys. Numbered threads would each make a series."""
    pairs: dict[str, str | int] = {}
    for key, value in labels:
        if key in (label_keys.THREAD, label_keys.GIL_HOLDER_THREAD, label_keys.LOCK_HOLDER_THREAD):
            value = _NUMBER.sub("N", str(value))
        if value != "" and key not in label_keys.OF_MEMORY + label_keys.OF_PAUSES:
            pairs[_NOT_IN_KEY.sub("_", key)] = value if key == label_keys.PID else str(value)
    return tuple(sorted(pairs.items()))


def uncompressed_size(body: bytes) -> int:
    return int.from_bytes(body[-4:], "little")  # gzip ends with it


def pushed(data: ProfileData, labels: Relabeller) -> Iterator[tuple[ProfileData, bytes]]:
    """Yield each part with its encoding.

    The parts begin a millisecond apart, so that Pyroscope takes none for a copy of another.
    """
    for whole in _kinds(data):
        kind = labels.relabel(whole)
        start_ns, pending = kind.start_ns, list(_batches(kind.samples))[::-1]
        while pending:
            samples = pending.pop()
            part = kind._replace(samples=samples, start_ns=start_ns)
            body = writer.encode(part)
            if uncompressed_size(body) > MAX_BYTES and (half := len(samples) // 2):
                pending += samples[half:], samples[:half]
            else:
                yield part, body
                start_ns += 10**6


def _kinds(data: ProfileData) -> Iterator[ProfileData]:
    """Pyroscope files all of a profile under "wall" if it has that type, so that goes apart.

    So does memory, with the types and the period of Go's, for which its dashboards are made.
    """
    if PEAK_SPACE in data.value_types:
        yield _heap(data)
    for column, value_type in enumerate(data.value_types):
        if value_type.name in _MEASURES:
            yield data._replace(
                value_types=(SAMPLES, _renamed(value_type)),
                period_type=_renamed(value_type),
                samples=[
                    IndexedSample(stack, labels, (values[0], values[column]))
                    for stack, labels, values, _ in paced(data.samples)
                    if values[column] > 0
                ],
                system_ns=0 if value_type == WALL else data.system_ns,
            )


def _heap(data: ProfileData) -> ProfileData:
    heap = keep_types(data, tuple(it for it in MEMORY_TYPES if it != PEAK_SPACE))
    return heap._replace(period_type=SPACE, period=SAMPLE_BYTES, system_ns=0)


def _renamed(value_type: ValueType) -> ValueType:
    """Pyroscope refuses a type with a hyphen."""
    return value_type._replace(name=value_type.name.replace("-", "_"))


def _batches(samples: list[IndexedSample]) -> Iterator[list[IndexedSample]]:
    first = frames = 0
    for count, sample in enumerate(paced(samples), 1):
        frames += len(sample.stack)
        if count - first >= _PART_SAMPLES or frames >= _PART_FRAMES or count == len(samples):
            yield samples[first:count]
            first, frames = count, 0


def scraped_heap(data: ProfileData, process_labels: Labels) -> bytes:
    """Never thinned: a scraper subtracts each sample's last value from its present one."""
    return writer.encode(_for_scraper(_heap(data), process_labels))


def scraped(data: ProfileData, process_labels: Labels) -> bytes:
    types = tuple(it for it in data.value_types if it == SAMPLES or it.name in _MEASURES)
    data = _for_scraper(keep_types(data, types), process_labels)._replace(
        value_types=tuple(map(_renamed, types)), period_type=_renamed(data.period_type)
    )
    count = min(len(data.samples), MAX_SAMPLES)
    while True:
        body = writer.encode(data if count == len(data.samples) else _thinned(data, count))
        if (size := uncompressed_size(body)) <= MAX_BYTES or count <= 1:
            return body
        count = max(int(count * 0.8 * MAX_BYTES / size), 1)


def _for_scraper(data: ProfileData, process_labels: Labels) -> ProfileData:
    """Drop the pids, so that the workers' samples add up, and make the labels fit a series."""
    no_pid = Memo[Labels, Labels](lambda labels: (*(p for p in labels if p[0] != label_keys.PID),))
    samples = [IndexedSample(it[0], no_pid[it[1]], it[2]) for it in paced(data.samples)]
    labels = Relabeller(process_labels, SCRAPED_NAMES)
    data = labels.relabel(data._replace(samples=samples))
    return data._replace(notices=(*data.notices, *labels.notices()))


def _thinned(data: ProfileData, count: int) -> ProfileData:
    """At most `count` samples with the same totals, by systematic sampling.

    In the order of their series and then their callers, light samples are added up, and the sum
    goes to each one that completes a step. So a series, or a subtree of it, is off by about a step.
    """
    totals = [0] * len(data.value_types)
    for sample in paced(data.samples):
        totals = list(map(add, totals, sample.values))
    # CPU time weighs as much as wall time, of which there may be far more.
    columns = [(column, total) for column, total in enumerate(totals) if column and total > 0]
    step = len(columns) / (count - 1.5) if count > 1 else float("inf")  # one more takes the rest
    kept, carried, progress = [], None, 0.0
    for sample in _in_tree_order(data.samples):
        weight = sum([sample.values[column] / total for column, total in columns])
        if weight >= step:
            kept.append(sample)
            continue
        values = tuple(map(add, carried.values, sample.values)) if carried else sample.values
        carried, progress = sample._replace(values=values), progress + weight
        if progress >= step:
            kept.append(carried)
            carried, progress = None, progress - step
    kept += [carried] if carried else []
    notice = (
        f"{len(data.samples)} samples were thinned to {len(kept)} for Pyroscope's limits: "
        "totals are exact, but the time of rare stacks and spans went to their neighbours"
    )
    return data._replace(samples=kept, notices=(*data.notices, notice))


def _in_tree_order(samples: list[IndexedSample]) -> Iterator[IndexedSample]:
    """Sorted in short runs, since one sort of all would hold the GIL."""

    def place(sample: IndexedSample) -> tuple[Labels, tuple[int, ...]]:
        return tuple([it for it in sample.labels if it[0] not in _NO_SERIES]), sample.stack[::-1]

    runs = []
    for start in range(0, len(samples), _SORTED_AT_ONCE):
        breathe()
        runs.append(sorted(samples[start : start + _SORTED_AT_ONCE], key=place))
    return iter(paced(heapq.merge(*runs, key=place)))
