"""The processes of a profile, and the time of pool threads that has no caller."""

from collections import Counter, defaultdict
from typing import NamedTuple

from selfprof._model import label_keys, markers
from selfprof._model.profile import CPU, ProfileData
from selfprof._reports.origins import has_python
from selfprof._reports.view import shown_samples
from selfprof._support.pacing import paced

_NOTED_SHARE = 0.01  # of one process's time, for its descendants to be worth a table
_THREAD_START = "threading.Thread._bootstrap"
_POOL_LOOPS = (
    "concurrent.futures.thread._worker",
    "multiprocessing.pool.worker",
    "anyio._backends._asyncio.WorkerThread.run",
)


class Process(NamedTuple):
    pid: str  # empty for time that belongs to no one process
    name: str
    value: int


def processes(data: ProfileData) -> list[Process]:
    """The costliest first, or none if the profile is of one process."""
    others = _named(data, markers.OTHER_PROCESSES)
    names: defaultdict[str, Counter[str]] = defaultdict(Counter)
    rest: Counter[str] = Counter()
    for sample in paced(shown_samples(data)):
        labels, value = dict(sample.labels), sample.values[-1]
        if sample.stack[0] in others:
            rest[markers.OTHER_PROCESSES] += value
        elif label_keys.PID in labels:
            names[str(labels[label_keys.PID])][str(labels.get(label_keys.COMMAND, ""))] += value
        else:
            rest[f"[no {label_keys.PID}]"] += value
    sampled = sum(abs(it.total()) for it in names.values())
    if len(names) + bool(names and rest[markers.OTHER_PROCESSES] > _NOTED_SHARE * sampled) < 2:
        return []
    found = [Process(pid, _commands(its), its.total()) for pid, its in names.items()]
    found += [Process("", name, value) for name, value in rest.items() if value]
    return sorted(found, key=lambda it: -it.value)


def _commands(values: Counter[str]) -> str:
    """A process that called exec has several."""
    return ", ".join(name for name, _ in values.most_common() if name)


def _named(data: ProfileData, *names: str) -> set[int]:
    return {index for index, it in enumerate(data.locations) if it.frames[-1].name in names}


def callerless_pool_ns(data: ProfileData) -> int:
    """CPU time of native threads and Python's pools. A server's pool has requests for callers."""
    if CPU not in data.value_types or not (has_python(data) or has_pools(data)):
        return 0
    column, total_ns = data.value_types.index(CPU), 0
    python, native = (
        {index for index, it in enumerate(data.locations) if it.frames[-1].kind == kind}
        for kind in ("python", "native")
    )
    native |= _named(data, markers.NO_PYTHON)
    placed = _named(data, markers.POOL)
    starts, loops = _named(data, _THREAD_START), _named(data, *_POOL_LOOPS)
    for stack, labels, values, _ in paced(data.samples):
        if not placed.isdisjoint(stack):
            continue
        if python.isdisjoint(stack):
            # The main thread has no Python frame while the interpreter starts and ends.
            is_pool = (
                not native.isdisjoint(stack) and (label_keys.THREAD, "MainThread") not in labels
            )
        else:
            is_pool = not (loops.isdisjoint(stack) or starts.isdisjoint(stack))
            is_pool = is_pool and label_keys.ENDPOINT not in dict(labels)
        total_ns += values[column] * is_pool
    return total_ns


def has_pools(data: ProfileData) -> bool:
    """Whether it was recorded with that option."""
    labels = {labels for _, labels, _, _ in paced(data.samples)}
    return bool(_named(data, markers.POOL)) or any(
        label_keys.POOL_CALLERS in dict(it) for it in labels
    )
