"""Stalls of an event loop, and pauses for garbage collection, from the labels of their samples.

_native/store/pauses.h says what those labels mean.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from selfprof._model import label_keys
from selfprof._model.profile import CPU, SAMPLES, WALL, Frame, ProfileData, ValueType
from selfprof._reports.origins import Origins
from selfprof._reports.view import shown_type
from selfprof._reports.words import amount
from selfprof._support.memo import Memo
from selfprof._support.pacing import paced

_MILLISECOND = 10**6


class Kind(NamedTuple):
    key: str
    value_type: ValueType  # in which its lengths are measured
    title: str
    noun: str
    caveat: str  # with a place for the sampling period


STALLS = Kind(
    label_keys.STALL,
    WALL,
    "Stalls of the event loop",
    "stall",
    "Inferred from samples, to about {}. A stall is one callback that takes 50 ms or more.",
)
COLLECTIONS = Kind(
    label_keys.GC_PAUSE,
    CPU,
    "Pauses for garbage collection",
    "pause",
    "Inferred from samples, to about {} of CPU time. Collections that fewer than two samples met"
    " are not counted.",
)


class Place(NamedTuple):
    frame: Frame  # the user's innermost line, or else the innermost of any Python code
    endpoint: str  # or the name of a task; empty outside of these


class Part(NamedTuple):
    """What one sample tells."""

    sample: int  # its index
    place: Place
    begun: int  # how many pauses begin in it
    total_ns: int
    reached_ns: int  # the length that they had by then


class Cause(NamedTuple):
    place: Place
    longest_ns: int  # of the pauses that it had a part in, but at most its total
    total_ns: int


class Pauses(NamedTuple):
    number: int
    longest_ns: int
    total_ns: int
    causes: list[Cause]  # the largest total first


def kinds_of(data: ProfileData) -> list[Kind]:
    """Returns the kinds of pauses that belong in a report of this profile's default value."""
    kinds = (STALLS, COLLECTIONS) if shown_type(data) in (CPU, WALL) else ()
    return [it for it in kinds if {SAMPLES, it.value_type} <= {*data.value_types}]


def caveat(data: ProfileData, kind: Kind) -> str:
    return kind.caveat.format(amount(data.period, CPU.unit) if data.period else "one period")


def parts(data: ProfileData, origins: Origins, kind: Kind) -> Iterator[Part]:
    def line_of(stack: tuple[int, ...]) -> Frame:
        frames = [frame for index in stack for frame in data.locations[index].frames]
        python = [it for it in frames if it.kind == "python"] or frames
        found = next((it for it in python if it.line and origins(it) == "user"), python[0])
        # A comprehension or a lambda shares its line with another function.
        return known.setdefault((found.filename or found.name, found.line), found)

    known: dict[tuple[str, int], Frame] = {}
    lines, mark = Memo(line_of), (kind.key, "yes")
    counts, values = map(data.value_types.index, (SAMPLES, kind.value_type))
    for index in paced(range(len(data.samples))):
        sample = data.samples[index]
        if mark not in sample.labels or sample.values[values] < 0:
            continue
        labels = dict(sample.labels)
        reached_ms, head_ms = (labels.get(f"{kind.key}_{it}") for it in ("ms", "head_ms"))
        if not isinstance(reached_ms, int):  # the label is the user's own
            continue
        begun = sample.values[counts] if isinstance(head_ms, int) else 0
        total_ns = sample.values[values] + (begun and begun * int(head_ms or 0) * _MILLISECOND)
        endpoint = str(labels.get(label_keys.ENDPOINT) or labels.get(label_keys.TASK, ""))
        place = Place(lines[sample.stack], endpoint)
        yield Part(index, place, begun, total_ns, reached_ms * _MILLISECOND)


def add_up(data: ProfileData, origins: Origins, kind: Kind) -> Pauses:
    """scripts/pauses.js does the same for the page's selection."""
    number, totals, longest = 0, Counter[Place](), Counter[Place]()
    for part in parts(data, origins, kind):
        number += part.begun
        totals[part.place] += part.total_ns
        longest[part.place] = max(longest[part.place], part.reached_ns)
    causes = [Cause(it, min(longest[it], ns), ns) for it, ns in totals.most_common() if ns]
    total_ns = totals.total()
    # A filter may have left out the sample in which a pause began.
    return Pauses(max(number, 1), min(max(longest.values(), default=0), total_ns), total_ns, causes)
