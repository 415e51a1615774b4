"""Who waited for the GIL or for a lock, and which code held it meanwhile."""

from collections import Counter, defaultdict
from typing import NamedTuple

from selfprof._model import label_keys, markers
from selfprof._model.profile import WALL, ProfileData
from selfprof._reports.view import shown_samples, shown_type, suspension_test
from selfprof._support.pacing import breathe

UNKNOWN = "[unknown]"
_BYSTANDERS = (UNKNOWN, markers.SELFPROF)  # the reader can do nothing about these

# Waits matter if the program's code caused this much of one thread's time, or of all threads'.
_LEAST_NS = 50_000_000
_LEAST_SHARE = 0.02


class Contended(NamedTuple):
    name: str
    holder_key: str
    thread_key: str


GIL = Contended("the GIL", label_keys.GIL_HOLDER, label_keys.GIL_HOLDER_THREAD)
LOCKS = Contended("a lock", label_keys.LOCK_HOLDER, label_keys.LOCK_HOLDER_THREAD)


class Waiter(NamedTuple):
    thread: str
    waited_ns: int
    wall_ns: int  # all of the thread's time that is shown


class Holder(NamedTuple):
    function: str
    threads: list[str]  # where it ran, the most blamed first
    waited_ns: int  # by all other threads together


class Blame(NamedTuple):
    waiters: list[Waiter]  # both lists have the longest wait first, but bystanders last
    holders: list[Holder]


def blame(data: ProfileData, contended: Contended = GIL) -> Blame:
    """Empty unless the waits matter. Threads of one name count as one, so that workers add up."""
    if shown_type(data) != WALL:
        return Blame([], [])
    wall: Counter[str] = Counter()
    waited: Counter[str] = Counter()
    explained: Counter[str] = Counter()
    held: defaultdict[str, Counter[str]] = defaultdict(Counter)
    is_suspended = suspension_test(data)
    for sample in shown_samples(data):
        breathe()
        if is_suspended(sample):
            continue  # a task's time, which overlaps that of its thread
        labels, value = dict(sample.labels), sample.values[-1]
        thread = str(labels.get(label_keys.THREAD, UNKNOWN))
        wall[thread] += value
        is_for_gil = labels.get(label_keys.STATE) == "gil"
        if value and (is_for_gil if contended == GIL else contended.thread_key in labels):
            function = _holder(labels, contended)
            waited[thread] += value
            explained[thread] += 0 if function in _BYSTANDERS else value
            held[function][str(labels.get(contended.thread_key, UNKNOWN))] += value
    shares = [(explained.total(), wall.total()), *((explained[it], wall[it]) for it in explained)]
    if not any(part >= max(_LEAST_NS, _LEAST_SHARE * whole) for part, whole in shares):
        return Blame([], [])
    holders = [
        Holder(function, [name for name, _ in threads.most_common()], threads.total())
        for function, threads in held.items()
    ]
    return Blame(
        [Waiter(thread, value, wall[thread]) for thread, value in waited.most_common()],
        sorted(holders, key=lambda it: (it.function in _BYSTANDERS, -it.waited_ns)),
    )


def _holder(labels: dict[str, str | int], contended: Contended) -> str:
    """A native thread may hold a mutex, and has no Python function to name."""
    function, thread = labels.get(contended.holder_key), str(labels.get(contended.thread_key))
    if thread in ("selfprof", "selfprof (native)") or str(function).startswith("selfprof."):
        return markers.SELFPROF
    return str(function or (UNKNOWN if contended == GIL else markers.NO_PYTHON))
