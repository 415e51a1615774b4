"""Wall time of suspended asyncio tasks, which are on no thread's stack.

The exporter looks at them with the GIL held, and gives each the time since the last look. C could
not do that safely: a task's chain of awaits changes, and is freed, whenever its loop runs. While
the loops' threads stand still so do the tasks, and there is no look.
"""

import gc
import marshal
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import Context
from typing import Any, NamedTuple

from selfprof._host import threads
from selfprof._native._core import lib
from selfprof._record import labels
from selfprof._record.guest import let_go, post
from selfprof._support.system import os, time
from selfprof._support.text import valid_text

_TASKS_A_LOOK = 64  # of more, a random choice stands for all
_MAX_DEPTH = 200
_COST_SHARE = 0.015  # of a core
_MAX_BUDGET = 0.03  # CPU seconds that can be saved up, so that a slow look causes no long pause
_MIN_PAUSE = 0.01
_PAUSE_WITHOUT_TASKS = 0.025
_STILL_PAUSE = 1.0  # also how soon another thread's new loop is found, while these stand still
_POST_PAUSE = 0.1
_PAUSE_WITHOUT_ASYNCIO = 0.25
_FREE_THREADED = "t" in sys.abiflags  # there, a task may run while we read it
_COARSE_CLOCKS = lib.sp_kernel().is_gvisor  # a thread may run without its clock moving
_LINKS = (("cr_frame", "cr_await"), ("gi_frame", "gi_yieldfrom"), ("ag_frame", "ag_await"))


_Frame = tuple[str, str, str, int, int]  # module, name, file, first line and line


class _Seen(NamedTuple):
    tid: int
    waiter: int  # tells whether the task has run since
    wait: bytes | None  # as it is posted; None while the task runs


class TaskWatcher:
    """Call `tend` whenever the exporter is awake, and wake that by `due`."""

    def __init__(self, hz: int) -> None:
        self.due = self._next_look = self._next_search = self._next_post = 0.0
        self._pause = max(1 / hz, _MIN_PAUSE)
        self._budget = _MAX_BUDGET
        self._credited_ns = time.monotonic_ns()
        self._seen: dict[int, _Seen] = {}
        self._scale = 1  # how many tasks each of those stands for
        self._cpu_ns: dict[int, int] = {}  # of the loops' threads, at the last look
        self._counters = lib.sp_counters()
        self._activity = -1  # at the last look
        self._stood_still = False
        self._waits: Counter[bytes] = Counter()

    def tend(self) -> None:
        now = time.monotonic()
        self.due = self._next_look
        if now >= self._next_look:
            self.due = now + _STILL_PAUSE  # if it fails
            self._catch_up()
        if now >= self._next_post:
            self.post_waits(settle=False)

    def post_waits(self, *, settle: bool) -> None:
        if settle:
            self._catch_up()
        waits, self._waits = self._waits, Counter()
        self._next_post = time.monotonic() + _POST_PAUSE
        for wait, wall_ns in waits.items():
            post(lib.SP_TASK_WAITED, wall_ns, wait)

    def _catch_up(self) -> None:
        now, now_ns = time.monotonic(), time.monotonic_ns()
        cpu_ns = _cpu_ns_of(self._cpu_ns)
        activity = self._counters.activity
        may_be_more = activity != self._activity  # a thread may have started a loop
        must_search = may_be_more and (not self._seen or now >= self._next_search)
        if cpu_ns == self._cpu_ns and 0 not in cpu_ns and not _COARSE_CLOCKS and not must_search:
            self._credit_unchanged(now_ns)
            self._stood_still, self._next_look = True, now + self._pause
            lib.sp_wake_exporter_on_activity()
            is_quiet = activity == self._counters.activity
            self.due = now + _STILL_PAUSE if is_quiet else self._next_look
            return
        self._activity = activity
        if self._stood_still:  # until a moment ago
            busy_ns = sum(cpu_ns.values()) - sum(self._cpu_ns[tid] for tid in cpu_ns)
            self._credit_unchanged(now_ns - busy_ns - int(self._pause * 1e9))
        self._stood_still, self._next_search = False, now + _STILL_PAUSE
        held: list[object] = []  # a task may end while we look at it
        try:
            self.due = self._next_look = now + self._look(now_ns, held)
        finally:
            let_go(held)

    def _credit_unchanged(self, until_ns: int) -> None:
        if (elapsed := until_ns - self._credited_ns) > 0:
            self._credited_ns = until_ns
            for seen in self._seen.values():
                if seen.wait:
                    self._waits[seen.wait] += elapsed * self._scale

    def _look(self, now_ns: int, held: list[object]) -> float:
        """Returns how long to pause."""
        began = time.thread_time()
        elapsed, self._credited_ns = now_ns - self._credited_ns, now_ns
        if "asyncio" not in sys.modules or _FREE_THREADED:
            return _PAUSE_WITHOUT_ASYNCIO
        tasks, self._scale = _some_tasks(held)
        before, self._cpu_ns = self._cpu_ns, _cpu_ns_of({tid for _, tid in tasks})
        busy = {tid: now - before.get(tid, now) for tid, now in self._cpu_ns.items()}
        self._credit(
            {id(task): _see(task, tid, held) for task, tid in tasks}, elapsed * self._scale, busy
        )
        self._budget = min(self._budget + elapsed / 1e9 * _COST_SHARE, _MAX_BUDGET)
        self._budget -= time.thread_time() - began
        pause = max(self._pause, -self._budget / _COST_SHARE)
        # Of uneven length, so that the looks do not keep step with a loop.
        return pause * (0.75 + now_ns % 997 / 2000) if tasks else max(pause, _PAUSE_WITHOUT_TASKS)

    def _credit(self, seen: dict[int, _Seen], elapsed: int, busy: dict[int, int]) -> None:
        # We mostly get the GIL while the loop waits, so tasks seem suspended even if they ran in
        # between. Those that did share the loop's CPU time, which the CPU samples already show.
        before, self._seen = self._seen, seen
        ran = {key for key, it in seen.items() if it.wait is None or it != before.get(key)}
        runners = Counter(seen[key].tid for key in ran)
        for key, (tid, _, wait) in seen.items():
            if wait is None and key in before:
                wait = before[key].wait
            running = busy.get(tid, 0) // runners[tid] if key in ran else 0
            if wait is not None and elapsed > running:
                self._waits[wait] += elapsed - running


def _cpu_ns_of(tids: Iterable[int]) -> dict[int, int]:
    """Without the threads that have ended. 0 stands for one that is not known."""
    found = {}
    for tid in tids:
        try:
            found[tid] = tid and time.clock_gettime_ns(~tid << 3 | 6)
        except OSError:
            continue
    return found


def blind_spots() -> Iterator[str]:
    """Notices of the waits that this process has and that we cannot see."""
    if _FREE_THREADED and "asyncio" in sys.modules:
        yield "on free-threaded Python, the waits of asyncio tasks show only as their event loop's"
    if "gevent.hub" in sys.modules:
        yield "the waits of greenlets show only as their hub's"


def _some_tasks(held: list[object]) -> tuple[list[tuple[Any, int]], int]:
    """Tasks of running loops with their threads, and how many tasks each stands for."""
    module = sys.modules.get("asyncio.tasks")
    loops: list[tuple[int, Any]] = []
    lib.sp_list_event_loops(id(loops))
    held += [loop for _, loop in loops]
    tids = {id(loop): tid for tid, loop in loops}
    if sys.version_info >= (3, 14):
        everyone = [task for _, loop in loops for task in module.all_tasks(loop)]
        held += everyone
    else:  # dereferencing all of a WeakSet would cost too much
        registry = getattr(module, "_scheduled_tasks", getattr(module, "_all_tasks", None))
        everyone = [] if registry is None else list(registry.data)
    running = threads.running()
    step, found = 1 + len(everyone) // _TASKS_A_LOOK, []
    # The random module's state is the application's.
    for item in everyone[int.from_bytes(os.urandom(4)) % step :: step]:
        task = item if sys.version_info >= (3, 14) else item()
        held.append(task)
        if task is not None and not task.done() and (loop := task.get_loop()).is_running():
            thread = running.get(getattr(loop, "_thread_id", None) or 0)
            found.append((task, tids.get(id(loop)) or getattr(thread, "native_id", 0) or 0))
    return found, step


def _see(task: Any, tid: int, held: list[object]) -> _Seen:
    coroutine, waiter = task.get_coro(), getattr(task, "_fut_waiter", None)
    held += coroutine, waiter
    frames = () if getattr(coroutine, "cr_running", False) else tuple(_await_chain(coroutine, held))
    if not frames:
        return _Seen(tid, 0, None)
    value = _context_of(task).get(labels.current, labels.NO_LABELS)
    return _Seen(tid, id(waiter), marshal.dumps((tid, value, frames[::-1]), 2))


def _await_chain(awaited: Any, held: list[object]) -> Iterator[_Frame]:
    for _ in range(_MAX_DEPTH):
        held.append(awaited)
        # By type: looking an attribute up on a stranger's object could run its code.
        names = next((it for it in _LINKS if hasattr(type(awaited), it[0])), None)
        if names is None:
            awaited = _generator_behind(awaited)
            if awaited is None:
                return
            continue
        frame = getattr(awaited, names[0])
        held.append(frame)
        if frame is None:
            return
        code, module = frame.f_code, frame.f_globals.get("__name__")
        texts = (module if type(module) is str else "", code.co_qualname)
        module, name, filename = (
            it if it.isascii() else valid_text(it) for it in (*texts, code.co_filename)
        )
        yield module, name, filename, code.co_firstlineno, frame.f_lineno or 0
        awaited = getattr(awaited, names[1])


def _generator_behind(awaited: Any) -> Any:
    """`async for` and `__await__` put a wrapper between two frames, with no attribute to follow."""
    wrappers = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")
    return gc.get_referents(awaited)[0] if type(awaited).__name__ in wrappers else None


def _context_of(task: Any) -> Context:
    if sys.version_info >= (3, 12):
        return task.get_context()  # type: ignore[no-any-return]
    return next((it for it in gc.get_referents(task) if type(it) is Context), Context())
