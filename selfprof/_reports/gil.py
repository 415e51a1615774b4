"""Who waited for the GIL, and which code held it meanwhile."""

from collections import Counter, defaultdict
from typing import NamedTuple

from selfprof._model import label_keys
from selfprof._model.profile import WALL, ProfileData
from selfprof._reports.view import shown_samples, shown_type, suspension_test
from selfprof._support.pacing import breathe

UNKNOWN = "[unknown]"


class Waiter(NamedTuple):
    thread: str
    waited_ns: int
    wall_ns: int  # all of the thread's time that is shown


class Holder(NamedTuple):
    function: str
    threads: list[str]  # where it ran, the most blamed first
    waited_ns: int  # by all other threads together


class Blame(NamedTuple):
    waiters: list[Waiter]  # both lists have the longest wait first
    holders: list[Holder]


def blame(data: ProfileData) -> Blame:
    """Threads of the same name count as one, so that the workers of a server add up."""
    if shown_type(data) != WALL:
        return Blame([], [])
    wall: Counter[str] = Counter()
    waited: Counter[str] = Counter()
    held: defaultdict[str, Counter[str]] = defaultdict(Counter)
    is_suspended = suspension_test(data)
    for sample in shown_samples(data):
        breathe()
        if is_suspended(sample):
            continue  # a task's time, which overlaps that of its thread
        labels, value = dict(sample.labels), sample.values[-1]
        thread = str(labels.get(label_keys.THREAD, UNKNOWN))
        wall[thread] += value
        if labels.get(label_keys.STATE) == "gil" and value:
            waited[thread] += value
            function = str(labels.get(label_keys.GIL_HOLDER, UNKNOWN))
            held[function][str(labels.get(label_keys.GIL_HOLDER_THREAD, UNKNOWN))] += value
    holders = [
        Holder(function, [name for name, _ in threads.most_common()], threads.total())
        for function, threads in held.items()
    ]
    return Blame(
        [Waiter(thread, value, wall[thread]) for thread, value in waited.most_common()],
        sorted(holders, key=lambda holder: -holder.waited_ns),
    )
