"""What a reader should know before any function: how long, what kind of time, what is missing."""

from collections import Counter
from typing import NamedTuple

from selfprof._model import label_keys, markers
from selfprof._model.profile import CPU, SAMPLES, WALL, IndexedSample, ProfileData
from selfprof._reports.comparison import Comparison
from selfprof._reports.view import is_parked, shown_samples, shown_type, suspension_test, total_of
from selfprof._reports.words import amount, counted, percent, printable
from selfprof._support.pacing import breathe

_UNEXPLAINED = {
    markers.LOST: "sampled, but there was no room to keep it",
    markers.UNSAMPLED: "CPU time that no sample reported",
    markers.SELFPROF: "the profiler's own threads",
}
_NEGLIGIBLE_SHARE = 0.005
_NOTICED_SHARE = 0.02
_STATES = {
    "running": "running",
    "runnable": "waiting for a core",
    "gil": "waiting for the GIL",
    "blocked": "blocked",
    markers.AWAITING: "in suspended tasks",
}


class Summary(NamedTuple):
    """Every text is printable."""

    title: str
    facts: list[str]
    cpu_split: list[tuple[str, int]]  # of the CPU time; empty if there is no Python
    wall_split: list[tuple[str, int]]  # adds up to the wall time that is shown
    parked_ns: int  # left out of the view
    notices: list[str]


def summarize(data: ProfileData) -> Summary:
    is_wall = shown_type(data) == WALL
    by_leaf = _cpu_by_leaf(data)
    cpu_ns = sum(by_leaf.values())
    notices = [
        f"{name} {amount(by_leaf[name], CPU.unit)} ({percent(by_leaf[name], cpu_ns)}): {meaning}"
        for name, meaning in _UNEXPLAINED.items()
        # Lost samples are rare, and always worth a line.
        if by_leaf[name] > (0 if name == markers.LOST else _NOTICED_SHARE * abs(cpu_ns))
    ]
    return Summary(
        title=printable(data.command) or "profile",
        facts=_facts(data, cpu_ns),
        cpu_split=_cpu_split(by_leaf, data.system_ns),
        wall_split=_wall_split(data) if is_wall else [],
        parked_ns=total_of(filter(is_parked, data.samples), -1) if is_wall else 0,
        notices=notices + [printable(notice) for notice in data.notices],
    )


def comparison_notices(comparison: Comparison) -> list[str]:
    notices = []
    if comparison.old.scale != 1:
        notices.append(f"old values are multiplied by {comparison.old.scale:.3g} to equal the new")
    for name, side in ("old", comparison.old), ("new", comparison.new):
        summary = summarize(side.data)
        if summary.parked_ns:
            parked = amount(summary.parked_ns, WALL.unit)
            notices.append(f"{name}: {parked} of parked threads is left out; --parked shows it")
        notices += [f"{name}: {notice}" for notice in summary.notices]
    return notices


def parked_note(parked_ns: int) -> str:
    return (
        f"Left out: {amount(parked_ns, WALL.unit)} of parked threads, which wait for work."
        " `selfprof report --parked` shows them."
    )


def shares(split: list[tuple[str, int]]) -> list[str]:
    whole = sum(value for _, value in split)
    return [f"{name} {percent(value, whole)}" for name, value in split]


def _facts(data: ProfileData, cpu_ns: int) -> list[str]:
    facts = []
    if data.covered_ns:
        facts.append(f"duration {amount(data.covered_ns, 'nanoseconds')}")
    if CPU in data.value_types:
        load = f" ({cpu_ns / data.covered_ns:.0%} of a core)" if data.covered_ns > 0 else ""
        facts.append(f"CPU {amount(cpu_ns, CPU.unit)}{load}")
    shown = shown_type(data)
    if shown not in (CPU, SAMPLES):
        total = total_of(shown_samples(data), -1)
        facts.append(f"{printable(shown.name)} {amount(total, shown.unit)}")
    if SAMPLES in data.value_types:
        facts.append(counted(total_of(data.samples, data.value_types.index(SAMPLES)), "sample"))
    return facts


def _cpu_by_leaf(data: ProfileData) -> Counter[str]:
    sums: Counter[str] = Counter()
    if CPU in data.value_types:
        column = data.value_types.index(CPU)
        for sample in data.samples:
            breathe()
            sums[_leaf_kind(data, sample)] += sample.values[column]
        if not _has_python(data):
            sums["foreign"] = sums.pop("native", 0)
    return sums


def _has_python(data: ProfileData) -> bool:
    return any(location.frames[0].kind == "python" for location in data.locations)


def _leaf_kind(data: ProfileData, sample: IndexedSample) -> str:
    for index in sample.stack:
        frame = data.locations[index].frames[0]
        if frame.kind != "marker":
            return frame.kind
        if frame.name in _UNEXPLAINED:
            return frame.name
        if frame.name == markers.NATIVE_GAP:
            break
    return "native"


def _cpu_split(by_leaf: Counter[str], system_ns: int) -> list[tuple[str, int]]:
    whole = sum(by_leaf.values())
    if "foreign" in by_leaf or whole <= 0 or min(by_leaf.values()) < 0:
        return []
    python, native, system = by_leaf["python"], by_leaf["native"], by_leaf["kernel"]
    # Without kernel frames, a sample in a system call ends in whatever made the call.
    hidden = max(system_ns - system, 0)
    from_native = min(hidden, native)
    from_python = min(hidden - from_native, python)
    system += from_native + from_python
    split = [("Python", python - from_python), ("native", native - from_native)]
    if system:
        split.append(("system", system))
    return split + [
        (name, by_leaf[name]) for name in _UNEXPLAINED if by_leaf[name] >= _NEGLIGIBLE_SHARE * whole
    ]


def _wall_split(data: ProfileData) -> list[tuple[str, int]]:
    sums: Counter[object] = Counter()
    is_suspended = suspension_test(data)
    for sample in shown_samples(data):
        breathe()
        state = (
            markers.AWAITING if is_suspended(sample) else dict(sample.labels).get(label_keys.STATE)
        )
        sums[state] += sample.values[-1]
    split = [(words, sums.pop(state)) for state, words in _STATES.items() if sums[state] > 0]
    rest = sum(sums.values())
    return [*split, ("other", rest)] if split and rest > 0 else split
