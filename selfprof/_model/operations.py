"""Making profiles from profiles. Nothing here changes its argument."""

import re
from collections.abc import Callable, Iterable
from collections.abc import Mapping as AnyMapping
from operator import add

from selfprof._model import label_keys, requests
from selfprof._model.memory import Levels
from selfprof._model.profile import (
    SAMPLES,
    Frame,
    IndexedSample,
    Location,
    Mapping,
    ProfileData,
    RequestCount,
    ValueType,
)
from selfprof._support.errors import OptionError
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe
from selfprof._support.text import Labels

HIDDEN = "[hidden]"  # the whole stack, when every frame of it was hidden
MAX_NOTICES = 100

_Totals = dict[tuple[tuple[int, ...], Labels, int], tuple[int, ...]]


def aggregate(data: ProfileData) -> ProfileData:
    """Drop the times, and add up samples that have the same stack and labels."""
    totals: _Totals = {}
    for stack, labels, values, _ in data.samples:
        _add(totals, (stack, labels, 0), values)
        breathe()
    counts = data.requests and requests.without_times(data.requests)
    return data._replace(samples=_samples(totals), requests=counts)


def _add(
    totals: _Totals, key: tuple[tuple[int, ...], Labels, int], values: tuple[int, ...]
) -> None:
    known = totals.get(key)
    totals[key] = values if known is None else tuple(map(add, known, values))


def _samples(totals: _Totals) -> list[IndexedSample]:
    samples = []
    for (stack, labels, time_ns), values in totals.items():
        samples.append(IndexedSample(stack, labels, values, time_ns))
        breathe()
    return samples


def merge(profiles: Iterable[ProfileData]) -> ProfileData:
    """Add up profiles, holding only one of them at a time.

    Durations add up, as in pprof, and `elapsed_ns` counts their overlaps once. The finest period
    stands. Only the value types that all have are kept, and sample times only if all have them.
    Of live memory, each process gives its latest level and its highest peak. Counts of
    requests are kept unless some profile has samples of requests that were not counted.
    """
    merged: ProfileData | None = None
    totals: _Totals = {}
    locations, levels = _Locations(), Levels()
    spans = []
    counts = requests.Sums()
    is_counted = lacks_counts = False
    for data in profiles:
        counts.add(data.requests or ())
        is_counted |= data.requests is not None
        lacks_counts = lacks_counts or requests.lacks_counts(data)
        spans.append((data.start_ns, data.covered_ns))
        if merged is None:
            merged = data._replace(locations=[], samples=[])
        else:
            before, merged = merged.value_types, _merge_headers(merged, data)
            if merged.value_types != before:
                pick = _picker(before, merged.value_types)
                totals = {key: pick(values) for key, values in totals.items() if any(pick(values))}
        pick = _picker(data.value_types, merged.value_types)
        renumber = locations.renumbering(data)
        for stack, labels, values, time_ns in levels.take(data, renumber):
            if any(values := pick(values)):
                _add(totals, (renumber(stack), labels, time_ns), values)
            breathe()
    if merged is None:
        raise OptionError("there are no profiles to merge")
    for stack, labels, values, time_ns in levels.samples(merged.value_types):
        _add(totals, (stack, labels, time_ns), values)
    elapsed_ns = _covered_ns(spans)
    merged = merged._replace(
        locations=list(locations.numbers),
        samples=_samples(totals),
        memory=levels.processes(),
        elapsed_ns=elapsed_ns if elapsed_ns < merged.duration_ns else 0,
        requests=counts.counts() if is_counted and not lacks_counts else None,
    )
    if lacks_counts and counts.counts():
        merged = merged._replace(notices=(*merged.notices, requests.PARTLY_COUNTED))
    partly_timed = len({time_ns == 0 for _, _, time_ns in totals}) == 2
    return aggregate(merged) if partly_timed else merged


def _covered_ns(spans: list[tuple[int, int]]) -> int:
    """Spans are a start and a length. One whose start is unknown is taken to overlap no other."""
    covered_ns = reached_ns = 0
    for start_ns, length_ns in sorted(spans):
        if start_ns:
            length_ns = max(start_ns + length_ns - max(start_ns, reached_ns), 0)
            reached_ns = max(start_ns, reached_ns) + length_ns
        covered_ns += length_ns
    return covered_ns


class _Locations:
    """Numbers locations. A library is the same wherever a process happened to load it."""

    def __init__(self) -> None:
        self.numbers: Memo[Location, int] = numbering()
        self._mappings: dict[tuple[str, str, int, int], Mapping] = {}

    def renumbering(self, data: ProfileData) -> Callable[[tuple[int, ...]], tuple[int, ...]]:
        number = Memo[int, int](lambda index: self._number(data.locations[index])).__getitem__
        stacks = Memo[tuple[int, ...], tuple[int, ...]](lambda stack: (*map(number, stack),))
        return stacks.__getitem__

    def _number(self, location: Location) -> int:
        frames, address, its = location
        if its is not None and its.start <= address < its.end:
            key = (its.path, its.build_id, its.end - its.start, its.file_offset)
            first = self._mappings.setdefault(key, its)
            location = Location(frames, address - its.start + first.start, first)
        return self.numbers[location]


def _picker(
    present: tuple[ValueType, ...], wanted: tuple[ValueType, ...]
) -> Callable[[tuple[int, ...]], tuple[int, ...]]:
    if present == wanted:
        return tuple
    columns = [present.index(value_type) for value_type in wanted]
    return lambda values: tuple(map(values.__getitem__, columns))


def _merge_headers(first: ProfileData, second: ProfileData) -> ProfileData:
    def names(types: Iterable[ValueType]) -> str:
        return ", ".join(f"{name}/{unit}" for name, unit in types)

    common = tuple(it for it in first.value_types if it in second.value_types)
    dropped = [it for it in first.value_types + second.value_types if it not in common]
    # Counts of unlike events, such as timer ticks and page faults, do not add up.
    if dropped and common in ((), (SAMPLES,)):
        raise OptionError(
            f"cannot merge a profile of {names(first.value_types)} "
            f"with one of {names(second.value_types)}"
        )
    notices = first.notices + second.notices
    if dropped:
        notices += (f"{names(dropped)} is left out: only some of the merged profiles have it",)
    # A period in a type that was dropped would mean nothing.
    paced = min(first, second, key=lambda it: (it.period_type in dropped, not it.period, it.period))
    commands = dict.fromkeys(filter(None, (*first.command.split(", "), second.command)))
    return first._replace(
        value_types=common,
        period_type=paced.period_type,
        period=paced.period,
        start_ns=min(filter(None, (first.start_ns, second.start_ns)), default=0),
        duration_ns=first.duration_ns + second.duration_ns,
        system_ns=first.system_ns + second.system_ns,
        command=", ".join(list(commands)[:4]),
        notices=tuple(dict.fromkeys(notices))[:MAX_NOTICES],
    )


def select(
    data: ProfileData,
    *,
    focus: str | None = None,
    ignore: str | None = None,
    hide: str | None = None,
    labels: AnyMapping[str, object] | None = None,
) -> ProfileData:
    """Keep the samples that pass every test, then hide frames.

    As in `go tool pprof`, the regular expressions are searched for in function names, source
    files and libraries. They choose a part of each request, and so leave the counts as they are.
    """
    kept = data.samples
    if labels:
        data = data._replace(requests=_selected_counts(data, labels))
        wanted = _label_test(labels)
        kept = [sample for sample in kept if wanted(sample.labels)]
    if focus:
        focused = _matching_locations(data, _frame_test("focus", focus))
        kept = [sample for sample in kept if not focused.isdisjoint(sample.stack)]
    if ignore:
        ignored = _matching_locations(data, _frame_test("ignore", ignore))
        kept = [sample for sample in kept if ignored.isdisjoint(sample.stack)]
    if len(kept) < len(data.samples):  # system time is known only for the whole
        data = data._replace(samples=kept, system_ns=0)
    if hide:
        hidden = _frame_test("hide", hide)
        data = rewrite(data, lambda frame: None if hidden(frame) else frame)
    return data


def uncounted_keys(data: ProfileData, keys: Iterable[str]) -> list[str]:
    """Pick the keys by which the profile's requests are not counted, such as `thread`."""
    known = {*label_keys.OF_REQUESTS, *label_keys.OF_WAITS}
    known.update(key for it in data.requests or () for key, _ in it.labels)
    return [key for key in keys if key not in known] if data.requests else []


def _selected_counts(
    data: ProfileData, labels: AnyMapping[str, object]
) -> tuple[RequestCount, ...] | None:
    """The label of a wait chooses a part of each request, as a function does."""
    if data.requests is None or uncounted_keys(data, labels):
        return None
    wanted = _label_test({key: it for key, it in labels.items() if key not in label_keys.OF_WAITS})
    return tuple([it for it in data.requests if wanted(it.labels)])


def _label_test(labels: AnyMapping[str, object]) -> Callable[[Labels], bool]:
    """Whether each key has its wanted value, or one of them. 7 and "7" count as equal."""
    wanted = {
        key: set(map(str, value if isinstance(value, list | tuple | set | frozenset) else [value]))
        for key, value in labels.items()
    }

    def passes(pairs: Labels) -> bool:
        return len(wanted) == sum(str(value) in wanted.get(key, ()) for key, value in pairs)

    return passes


def _frame_test(option: str, pattern: str) -> Callable[[Frame], bool]:
    try:
        search = re.compile(pattern).search
        search("")  # a pattern of bytes fails only now
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise OptionError(f"{option} must be a regular expression: {pattern!r}: {error}") from None
    matches = Memo[str, bool](lambda text: bool(text and search(text)))

    def passes(frame: Frame) -> bool:
        library = "[selfprof-py]" if frame.kind == "python" else frame.library
        return matches[frame.name] or matches[frame.filename] or matches[library]

    return passes


def _matching_locations(data: ProfileData, test: Callable[[Frame], bool]) -> set[int]:
    return {index for index, it in enumerate(data.locations) if any(map(test, it.frames))}


def rewrite(data: ProfileData, function: Callable[[Frame], Frame | None]) -> ProfileData:
    """Replace each distinct frame by what `function` returns. None gives its time to the caller."""
    frames = Memo(function)
    numbers: Memo[Location, int] = numbering()

    def renumber(index: int) -> int | None:
        location = data.locations[index]
        kept = tuple(filter(None, map(frames.__getitem__, location.frames)))
        return numbers[location._replace(frames=kept)] if kept else None

    def restack(stack: tuple[int, ...]) -> tuple[int, ...]:
        breathe()
        kept = tuple([index for index in map(indexes.__getitem__, stack) if index is not None])
        return kept or (numbers[Location((Frame(HIDDEN, "marker"),))],)

    indexes, stacks = Memo(renumber), Memo(restack)
    samples = [
        IndexedSample(stacks[it.stack], it.labels, it.values, it.time_ns) for it in data.samples
    ]
    return data._replace(locations=list(numbers), samples=samples)


def keep_types(data: ProfileData, types: tuple[ValueType, ...]) -> ProfileData:
    """Keep these values in this order, and the samples that have any. Request counts are lost."""
    pick, samples = _picker(data.value_types, types), []
    for stack, labels, values, time_ns in data.samples:
        breathe()
        if any(values := pick(values)):
            samples.append(IndexedSample(stack, labels, values, time_ns))
    return data._replace(value_types=types, samples=samples, requests=None)


def group_by(data: ProfileData, key: str) -> ProfileData:
    """Put a marker such as `[thread=MainThread]` at the root of each stack."""
    locations = list(data.locations)

    def root(value: str | int | None) -> int:
        name = f"[no {key}]" if value is None else f"[{key}={value}]"
        locations.append(Location((Frame(name, "marker"),)))
        return len(locations) - 1

    roots = Memo(root)
    samples = [
        sample._replace(stack=(*sample.stack, roots[dict(sample.labels).get(key)]))
        for sample in data.samples
    ]
    return data._replace(locations=locations, samples=samples)
