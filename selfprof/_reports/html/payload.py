"""What the page is given. scripts/profile.js reads it. Texts are JSON, and printable."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from selfprof._formats.tracks import is_timed
from selfprof._model.profile import (
    CPU,
    SAMPLES,
    WALL,
    IndexedSample,
    ProfileData,
    ValueType,
)
from selfprof._reports import alignment
from selfprof._reports.comparison import NOISE_SIGMAS, Comparison
from selfprof._reports.folding import detail_of, fold
from selfprof._reports.html.memory import of_memory
from selfprof._reports.html.pauses import of_pauses
from selfprof._reports.html.requests import of_groups, of_requests
from selfprof._reports.html.tables import Tables, packed
from selfprof._reports.lines import likely_application
from selfprof._reports.origins import Origins
from selfprof._reports.style import Style
from selfprof._reports.summary import (
    Summary,
    comparison_notices,
    cpu_kinds,
    summarize,
    wall_states,
)
from selfprof._reports.view import shown_samples, shown_type
from selfprof._reports.words import NANOSECONDS, printable
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import paced


def of_profile(data: ProfileData, style: Style, source: bool) -> dict[str, Any]:
    summary, origins = summarize(data), Origins(style, data)
    tables = Tables(origins)
    tables.add(folded := fold(data, origins), data)
    measures = [
        _measure(value_type, _column(data.samples, column))
        for column, value_type in enumerate(data.value_types)
        if value_type != SAMPLES or value_type == shown_type(data)
    ]
    splits = _cpu_split("CPU", data, summary)
    if summary.wall_split:
        splits.append(_split("Wall", data, WALL, wall_states(data)))
    return {
        "title": summary.title,
        "facts": summary.facts,
        "splits": splits,
        "notices": summary.notices + list(map(printable, origins.notices)),
        "measures": measures,
        "timeline": _timeline(data),
        "memory": of_memory(data, origins),
        "pauses": of_pauses(folded, origins, source),
        "requests": of_requests(data),
        "detail": detail_of(style, data),
        "application": "" if tables.has_own_code() else printable(likely_application(data) or ""),
        **tables.packed(data.start_ns if source else None),
    }


def of_comparison(comparison: Comparison, source: bool) -> dict[str, Any]:
    """The samples of both sides in one table: each has a value on its own side only."""
    sides = comparison.old, comparison.new
    old, new = (it.data._replace(samples=shown_samples(it.data)) for it in sides)
    origins = Origins(comparison.style, old, new)
    tables = Tables(origins)
    lines = alignment.Lines(old, new, alignment.LANDMARK_SAMPLES * max(it.quantum for it in sides))
    tables.add(fold(new, origins), new)  # first, so that functions have their new lines
    tables.add(fold(old, origins), old, lines.place)
    then, now = (
        array("d", side.weights) if side.weights else _column(data.samples, -1, side.scale)
        for side, data in zip(sides, (old, new), strict=True)
    )
    values, baseline = now + array("d", [0]) * len(then), array("d", [0]) * len(now) + then
    before, after = (summarize(it.data) for it in sides)
    names = [printable(it.name) for it in sides]
    return {
        "title": " → ".join(names) if all(names) else after.title,
        "facts": [
            f"{word}: {', '.join([it.title, *it.facts])}"
            for word, it in (("old", before), ("new", after))
        ],
        "splits": [
            *_cpu_split("Old CPU", old, before, first=len(new.samples)),
            *_cpu_split("New CPU", new, after),
        ],
        "notices": comparison_notices(comparison),
        "measures": [_measure(comparison.value_type, values)],
        "comparison": {
            "baseline": packed(baseline),
            "oldQuantum": comparison.old.quantum,
            "newQuantum": comparison.new.quantum,
            "sigmas": NOISE_SIGMAS,
        },
        "groups": of_groups(comparison),
        "detail": detail_of(comparison.style, old, new),
        **tables.packed(new.start_ns if source else None),
    }


def _cpu_split(
    heading: str, data: ProfileData, summary: Summary, first: int = 0
) -> list[dict[str, Any]]:
    """System time is known only for the whole profile, whose split is therefore given too."""
    if not summary.cpu_split:
        return []
    kind_of = cpu_kinds(data)
    split = _split(heading, data, CPU, lambda sample: kind_of(sample.stack))
    return [{**split, "first": first, "whole": summary.cpu_split}]


def _split(
    heading: str, data: ProfileData, value_type: ValueType, part_of: Callable[[IndexedSample], str]
) -> dict[str, Any]:
    """It covers the samples from `first` on."""
    names: Memo[str, int] = numbering()
    parts = array("I", (names[part_of(it)] for it in paced(data.samples)))
    values = _column(data.samples, data.value_types.index(value_type))
    return {
        "heading": heading,
        "first": 0,
        "names": list(names),
        "parts": packed(parts),
        "values": packed(values),
    }


def _measure(value_type: ValueType, values: "array[float]") -> dict[str, Any]:
    name, unit = value_type
    return {
        "name": printable(name),
        "unit": printable(unit),
        "nanoseconds": NANOSECONDS.get(unit, 0),
        "values": packed(values),
    }


def _column(samples: Sequence[IndexedSample], column: int, scale: float = 1) -> "array[float]":
    return array("d", (sample.values[column] * scale for sample in paced(samples)))


def _timeline(data: ProfileData) -> dict[str, Any] | None:
    """In seconds from the start, as `selfprof report --since` counts them."""
    if not is_timed(data):
        return None
    start_ns = min(data.start_ns or 1 << 63, min(sample.time_ns for sample in data.samples))
    times = array("d", ((sample.time_ns - start_ns) / 1e9 for sample in paced(data.samples)))
    return {"seconds": max(max(times), 0.001), "times": packed(times)}
