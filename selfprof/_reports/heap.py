"""The user's lines by live, peak and allocated bytes, and those whose live bytes keep growing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from selfprof._model import label_keys
from selfprof._model.memory import bytes_per_sample
from selfprof._model.profile import (
    ALLOC_SPACE,
    INUSE_SPACE,
    PEAK_SPACE,
    Frame,
    Level,
    Location,
    ProfileData,
)
from selfprof._reports.origins import Origins
from selfprof._reports.words import listed, printable
from selfprof._support.memo import Memo
from selfprof._support.pacing import paced

COLUMNS = (INUSE_SPACE, PEAK_SPACE, ALLOC_SPACE)

_STEPS, _FEWEST_STEPS = 4, 3  # of time, in each of which a line must have grown
_GROWTH_SIGMAS = 3
_ALLOCATED_WEIGHT = 0.25  # churn matters less than what is held
_MIN_TYPE_SHARE = 0.1

_Place = tuple[str, int]


class HeapLine(NamedTuple):
    frame: Frame
    sizes: tuple[int, ...]  # by COLUMNS
    live_error: float  # one standard deviation
    types: str  # of its live objects, in words
    share: float  # its largest of any column, by which it ranks


class Growth(NamedTuple):
    frame: Frame
    size: int
    per_minute: float


class _Sums:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.sizes = [0] * len(COLUMNS)
        self.variance = 0
        self.types: Counter[str] = Counter()


def _blamed(stack: Iterable[Location], origins: Origins) -> Frame:
    """The innermost line of the user's; or else of a Python file; or else the leaf."""
    frames = [frame for location in stack for frame in location.frames]
    lines = [it for it in frames if it.kind == "python" and it.line]
    others = [it for it in lines if not it.filename.startswith("<frozen ")] or lines or frames
    return next((it for it in lines if origins(it) == "user"), others[0])


def _place(frame: Frame) -> _Place:
    return (frame.filename, frame.line) if frame.kind == "python" else (frame.name, 0)


def heap_lines(data: ProfileData, origins: Origins) -> list[HeapLine]:
    """Those that matter most come first."""
    columns = [data.value_types.index(it) for it in COLUMNS]
    blamed = Memo[tuple[int, ...], Frame](
        lambda stack: _blamed(map(data.locations.__getitem__, stack), origins)
    )
    found: dict[_Place, _Sums] = {}
    for stack, labels, values, _ in paced(data.samples):
        live, *_ = sizes = [values[it] for it in columns]
        if not any(sizes):
            continue
        frame = blamed[stack]
        sums = found.get(_place(frame)) or found.setdefault(_place(frame), _Sums(frame))
        sums.sizes = [a + b for a, b in zip(sums.sizes, sizes, strict=True)]
        sums.variance += abs(live) * bytes_per_sample(labels)
        if name := dict(labels).get(label_keys.OBJECT_TYPE):
            sums.types[printable(str(name))] += live
    totals = [sum(abs(it.sizes[n]) for it in found.values()) or 1 for n in range(len(COLUMNS))]

    def line_of(sums: _Sums) -> HeapLine:
        live, peak, allocated = (abs(a) / b for a, b in zip(sums.sizes, totals, strict=True))
        share = max(live, peak, allocated * _ALLOCATED_WEIGHT)
        return HeapLine(sums.frame, tuple(sums.sizes), sqrt(sums.variance), _types(sums), share)

    return sorted(map(line_of, found.values()), key=lambda it: -it.share)


def _types(sums: _Sums) -> str:
    live = sums.sizes[0]
    shares = [(name, size / live) for name, size in sums.types.most_common() if 0 < size <= live]
    return listed([f"{name} {share:.0%}" for name, share in shares if share >= _MIN_TYPE_SHARE], 3)


def growing_lines(data: ProfileData, origins: Origins, lines: list[HeapLine]) -> list[Growth]:
    """Those that grew in each quarter of some process's time, and beyond chance in the last three.

    Earlier levels know nothing of filters, so only the lines that are still in view count.
    """
    frames = {_place(it.frame): it.frame for it in lines if it.sizes[0] > 0}
    grown: defaultdict[_Place, list[tuple[int, float]]] = defaultdict(list)
    for process in data.memory:
        levels = _evenly(process.levels)
        if len(levels) <= _FEWEST_STEPS:
            continue
        minutes = (levels[-1].time_ns - levels[0].time_ns) / 60e9
        sizes, variances = zip(*(_by_place(it, origins) for it in levels), strict=True)
        for place in frames.keys() & sizes[-1].keys():
            size = sizes[-1][place] - sizes[0][place]
            # The first quarter does not count as evidence, since a cache fills there and stays.
            later = sizes[-1][place] - sizes[1][place]
            noise = _GROWTH_SIGMAS * sqrt(variances[-1][place] + variances[1][place])
            if later > noise and all(a[place] < b[place] for a, b in pairwise(sizes)):
                grown[place].append((size, size / minutes))
    found = [
        Growth(frames[place], sum(it[0] for it in parts), sum(it[1] for it in parts))
        for place, parts in grown.items()
    ]
    return sorted(found, key=lambda it: -it.size)


def _evenly(levels: tuple[Level, ...]) -> list[Level]:
    if not levels:
        return []
    by_time = {it.time_ns: it for it in levels}
    first, last = min(by_time), max(by_time)
    aims = [first + (last - first) * step // _STEPS for step in range(_STEPS + 1)]
    nearest = {min((abs(it - aim), it) for it in by_time)[1] for aim in aims}
    return [by_time[it] for it in sorted(nearest)]


def _by_place(level: Level, origins: Origins) -> tuple[Counter[_Place], Counter[_Place]]:
    sizes, variances = Counter[_Place](), Counter[_Place]()
    for stack, size, each in paced(level.stacks):
        place = _place(_blamed(stack, origins))
        sizes[place] += size
        variances[place] += abs(size) * each
    return sizes, variances
