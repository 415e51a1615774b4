"""Finds what is suspended: asyncio's tasks, and the greenlets of requests.

The tasks of one request are one waiter, so that the request's time counts once. chains.py explains
the list `held`.
"""

import marshal
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from selfprof._record import chains, labels, loops, spans
from selfprof._record.chains import Chain
from selfprof._record.guest import thread_values
from selfprof._record.labels import NO_LABELS, SPAN_BYTES
from selfprof._record.support import FREE_THREADED
from selfprof._support.pacing import breathe
from selfprof._support.system import thread, time

# If there are more waiters than this, or more tasks in one request, a random choice stands for all.
_WAITERS_A_LOOK = 64
_OLDEST_REQUESTS = 32

_Item = TypeVar("_Item")


class Waiter(NamedTuple):
    tid: int  # of the thread that runs it; 0 if that is not known
    scale: int  # how many it stands for
    waits: tuple[bytes, ...] = ()  # as they are posted; they share its time
    futures: tuple[int, ...] = ()  # their ids tell whether it has run since
    is_running: bool = False  # on that thread; another thread may work for it too, without waits


class _Task(NamedTuple):
    task: Any
    tid: int
    labels: bytes


class Finder:
    """Finds the waiters. It reads a task's chain again only once that awaits another future."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[ref[Any], Chain]] = {}
        self._earlier = self._known

    def find(self, working: dict[int, int], held: list[object]) -> dict[int, Waiter]:
        """Returns the waiters: a request's by its id, and any other task's by a negative number.

        `working` is the result of `requests_on_threads`.
        """
        self._earlier, self._known = self._known, {}
        requests, others, scale = _tasks(held)
        found = {-id(it.task): self._of_tasks([it], scale, held) for it in others}
        for number, scale in _choice_of_requests(requests):
            breathe()
            tid = requests[number][0].tid
            if number in working:
                found[number] = Waiter(tid, scale, is_running=working[number] == tid)
            else:
                found[number] = self._of_tasks(requests[number], scale, held)
        greenlets = {it.id: it.greenlet for it in [*spans.under_way.values()] if it.greenlet}
        for number, scale in _choice_of_requests(greenlets.keys() - requests.keys()):
            breathe()
            greenlet, tid = greenlets[number]
            if number in working:
                found[number] = Waiter(tid, scale, is_running=working[number] == tid)
            else:
                found[number] = Waiter(
                    tid, scale, _waits_of_greenlet(greenlet(), tid, number, held)
                )
        return found

    def _of_tasks(self, tasks: list[_Task], scale: int, held: list[object]) -> Waiter:
        """The time goes to the innermost tasks, each under those that await it."""
        tasks = [tasks[0], *_choice(tasks[1:])[0]]
        seen: dict[int, tuple[_Task, Chain]] = {}
        futures = []
        for it in tasks:
            future = getattr(it.task, "_fut_waiter", None)
            held.append(future)
            futures.append(id(future))
            if chain := self._chain(it.task, future, held):
                seen[id(it.task)] = it, chain
            elif len(tasks) == 1:
                return Waiter(it.tid, scale, is_running=True)
        parents = {
            child: key
            for key, (_, chain) in seen.items()
            for child in chain.joins & seen.keys() - {key}
        }
        leaves = seen.keys() - parents.values() or seen.keys()  # tasks can await each other
        ranked = defaultdict(list)
        for key in leaves:
            (it, chain), callers = seen[key], []
            while chain.depth < chains.MAX_DEPTH and key in parents:
                caller = seen[key := parents[key]][1]
                callers.append(caller.frames)
                rank = max(chain.rank, caller.rank)
                chain = chain._replace(depth=chain.depth + caller.depth, rank=rank)
            ranked[chain.rank].append(_posted(it.tid, it.labels, chain.frames, *callers))
        waits = sorted(ranked[min(ranked)]) if ranked else ()
        return Waiter(tasks[0].tid, scale, tuple(waits), tuple(futures))

    def _chain(self, task: Any, future: object, held: list[object]) -> Chain | None:
        known = self._earlier.get(id(task))
        if not known or future is None or known[0]() is not future:
            chain = chains.of_task(task, future, held)
            is_steady = future is not None and getattr(task, "_fut_waiter", None) is future
            if not (chain and is_steady and type(future).__weakrefoffset__):
                return chain
            known = ref(future), chain
        self._known[id(task)] = known
        return known[1]


def can_find_any() -> bool:
    """Without a GIL nothing is looked at, since a task could run while we read it."""
    return not FREE_THREADED and ("asyncio" in sys.modules or greenlet_in_use() is not None)


def requests_on_threads(held: list[object]) -> dict[int, int]:
    """Map each request that a thread is working on to that thread, whose samples have its time."""
    if not spans.under_way:
        return {}
    values = thread_values(labels.current)
    held += [frame for _, _, frame in values]
    return {
        number: tid
        for tid, value, frame in values
        if (number := _request_of(value)) and not chains.waits_for_loop(frame, held)
    }


def note_runner(span: spans.Span) -> None:
    """Call it on the thread that begins the span: only that one knows its loop and its greenlet."""
    loops.note_running_loop()
    if can_follow_greenlets():
        greenlet = sys.modules["greenlet"].getcurrent()
        if greenlet.parent is not None:
            span.greenlet = ref(greenlet), thread.get_native_id()


def greenlet_in_use() -> Any:
    """Returns the module `greenlet` if it is in use. Many libraries import it and never use it."""
    module = sys.modules.get("greenlet")
    if type(module) is not ModuleType or not hasattr(module, "getcurrent"):
        return None
    count = getattr(getattr(module, "_greenlet", None), "get_total_main_greenlets", None)
    return module if count is None or count() else None


def can_follow_greenlets() -> bool:
    """Early releases of greenlet 3.0 leave a suspended greenlet's frames unsafe to follow."""
    module = None if FREE_THREADED else greenlet_in_use()
    return module is not None and not getattr(module, "__version__", "").startswith("3.0.")


def _waits_of_greenlet(
    greenlet: Any, tid: int, number: int, held: list[object]
) -> tuple[bytes, ...]:
    held.append(greenlet)
    try:
        context = None if greenlet is None else greenlet.gr_context
    except ValueError:  # it is running, in another thread
        return ()
    held.append(context)
    value = context.get(labels.current, NO_LABELS) if context else NO_LABELS
    chain = chains.of_greenlet(greenlet, held) if _request_of(value) == number else None
    return (_posted(tid, value, chain.frames),) if chain else ()


def _posted(tid: int, value: bytes, *frames: bytes) -> bytes:
    return b"".join((marshal.dumps((tid, value), 2), *frames))


def _request_of(value: bytes) -> int:
    """Returns the id of the request in these labels, or 0: a task may outlast its request."""
    number = int.from_bytes(value[:SPAN_BYTES])
    return number if number in spans.under_way else 0


def _choice(items: Sequence[_Item]) -> tuple[Sequence[_Item], int]:
    """Choose some of the items, and say for how many each one stands.

    The clock decides, since the state of the random module belongs to the host.
    """
    step = 1 + len(items) // _WAITERS_A_LOOK
    return items[time.monotonic_ns() % 1_000_003 % step :: step], step


def _choice_of_requests(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Choose some requests, each with the number for which it stands.

    The oldest are always chosen, since each of them may get a profile of its own.
    """
    ordered = sorted(numbers)
    rest, scale = _choice(ordered[_OLDEST_REQUESTS:])
    return [(it, 1) for it in ordered[:_OLDEST_REQUESTS]] + [(it, scale) for it in rest]


def _tasks(held: list[object]) -> tuple[dict[int, list[_Task]], list[_Task], int]:
    """Returns the tasks of each request, a choice of the other tasks, and that choice's scale."""
    listed = loops.TaskList(held)
    # Only a task's context tells its request. Without requests, a choice of the tasks will do.
    entries, scale = (listed.entries, 1) if spans.under_way else _choice(listed.entries)
    requests: defaultdict[int, list[_Task]] = defaultdict(list)
    others = []
    for task, tid in listed.unfinished(entries):
        value = loops.labels_of(task, held)
        if number := _request_of(value):
            requests[number].append(_Task(task, tid, value))
        else:
            others.append(_Task(task, tid, NO_LABELS + value[SPAN_BYTES:]))
    chosen, step = _choice(others) if scale == 1 else (others, 1)
    return requests, [*chosen], scale * step
