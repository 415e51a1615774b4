"""What a reader should know before any function: how long, what kind of time, what is missing."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from selfprof._model import label_keys, markers
from selfprof._model.profile import CPU, SAMPLES, WALL, IndexedSample, ProfileData
from selfprof._reports import resident
from selfprof._reports.comparison import Comparison
from selfprof._reports.folding import ABOUT_NATIVE
from selfprof._reports.origins import has_python, is_interpreter
from selfprof._reports.processes import callerless_pool_ns, has_pools
from selfprof._reports.view import is_parked, shown_samples, shown_type, suspension_test, total_of
from selfprof._reports.words import amount, counted, percent, printable
from selfprof._support.memo import Memo
from selfprof._support.pacing import breathe

_UNEXPLAINED = {
    markers.LOST: "sampled, but there was no room to keep it",
    markers.UNSAMPLED: "CPU time that no sample reported",
    markers.SELFPROF: "the profiler's own work",
    markers.OTHER_PROCESSES: "CPU time of descendants that could not be sampled",
}
_NEGLIGIBLE_SHARE = 0.005
_NOTICED_SHARE = 0.02
_EDGE_NS = 250_000_000  # up to this, the notice about starting and shutting down says enough
_NOTICED_POOL_SHARE = 0.1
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
    whole_ns = max(abs(cpu_ns), total_of(shown_samples(data), -1) if is_wall else 0)
    least_ns = dict.fromkeys(_UNEXPLAINED, _NOTICED_SHARE * whole_ns)
    least_ns[markers.LOST] = 0  # lost samples are rare, and always worth a line
    if any(it.startswith(markers.EDGES_NOTICE) for it in data.notices):
        for name in markers.UNSAMPLED, markers.SELFPROF:
            least_ns[name] = max(least_ns[name], _EDGE_NS)
    notices = [
        f"{name} {amount(by_leaf[name], CPU.unit)} ({percent(by_leaf[name], cpu_ns)}): {meaning}"
        for name, meaning in _UNEXPLAINED.items()
        if by_leaf[name] > least_ns[name]
    ]
    return Summary(
        title=printable(data.command) or "profile",
        facts=_facts(data, cpu_ns),
        cpu_split=_cpu_split(by_leaf, data.system_ns),
        wall_split=_wall_split(data) if is_wall else [],
        parked_ns=total_of(filter(is_parked, data.samples), -1) if is_wall else 0,
        notices=notices
        + _pool_notices(data, cpu_ns)
        + resident.unexplained_notices(data)
        + [printable(notice) for notice in data.notices],
    )


def _pool_notices(data: ProfileData, cpu_ns: int) -> list[str]:
    pool_ns = callerless_pool_ns(data)
    if pool_ns <= _NOTICED_POOL_SHARE * abs(cpu_ns):
        return []
    advice = (
        "for which the option pools could not tell one caller"
        if has_pools(data)
        else "apart from the code that they work for. "
        "Record with the option pools (pools=True, or --pools) to put it under that code"
    )
    share = percent(pool_ns, cpu_ns)
    return [f"{amount(pool_ns, CPU.unit)} ({share}) of the CPU time is in pool threads, {advice}"]


def comparison_notices(comparison: Comparison) -> list[str]:
    notices = list(comparison.notices)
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
    return facts + resident.peak_fact(data)


def _cpu_by_leaf(data: ProfileData) -> Counter[str]:
    sums: Counter[str] = Counter()
    if CPU in data.value_types:
        column, kind_of = data.value_types.index(CPU), cpu_kinds(data)
        for sample in data.samples:
            breathe()
            sums[kind_of(sample.stack)] += sample.values[column]
        if not has_python(data):
            sums["foreign"] = sums.pop("native", 0)
    return sums


def cpu_kinds(data: ProfileData) -> Callable[[tuple[int, ...]], str]:
    """Tells what a stack was running: "Python", "native", "system" or the name of a marker.

    Which of the interpreter's frames a profile has depends on its symbols, so they decide nothing.
    """

    def verdict(index: int) -> str | None:
        frame = data.locations[index].frames[0]
        if frame.kind == "marker":
            is_native = frame.name in (*ABOUT_NATIVE, markers.NO_PYTHON, markers.POOL)
            return frame.name if frame.name in _UNEXPLAINED else "native" if is_native else None
        if frame.kind == "native":
            return None if is_interpreter(frame.library) else "native"
        return "Python" if frame.kind == "python" else "system"

    verdicts = Memo(verdict).__getitem__
    return lambda stack: next(filter(None, map(verdicts, stack)), "native")


def _cpu_split(by_leaf: Counter[str], system_ns: int) -> list[tuple[str, int]]:
    whole = sum(by_leaf.values())
    if "foreign" in by_leaf or whole <= 0 or min(by_leaf.values()) < 0:
        return []
    python, native, system = by_leaf["Python"], by_leaf["native"], by_leaf["system"]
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


def wall_states(data: ProfileData) -> Callable[[IndexedSample], str]:
    """Tells, in words, what a sample's thread or task was doing."""
    is_suspended = suspension_test(data)

    def words(sample: IndexedSample) -> str:
        state = dict(sample.labels).get(label_keys.STATE)
        return _STATES.get(markers.AWAITING if is_suspended(sample) else str(state), "other")

    return words


def _wall_split(data: ProfileData) -> list[tuple[str, int]]:
    sums: Counter[str] = Counter()
    state_of = wall_states(data)
    for sample in shown_samples(data):
        breathe()
        sums[state_of(sample)] += sample.values[-1]
    split = [(words, sums[words]) for words in _STATES.values() if sums[words] > 0]
    return [*split, ("other", sums["other"])] if split and sums["other"] > 0 else split
