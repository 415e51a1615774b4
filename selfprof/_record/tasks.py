"""Wall time of suspended asyncio tasks, which are on no thread's stack.

The collector looks at them with the GIL held, and gives each the time since the last look.
"""

import gc
import os
import sys
import time
from collections.abc import Iterator
from contextvars import Context

from selfprof._model.recording import Code, PythonFrame
from selfprof._native._core import lib
from selfprof._record import labels, threads
from selfprof._record.decode import stem_of
from selfprof._support.hints import Any, NamedTuple
from selfprof._support.text import valid_text

_TASKS_A_LOOK = 64  # of more, a random choice stands for all
_MAX_DEPTH = 200
_COST_SHARE = 0.015  # of a core
_MAX_BUDGET = 0.03  # CPU seconds that can be saved up, so that a slow look causes no long pause
_MIN_PAUSE = 0.01
_PAUSE_WITHOUT_TASKS = 0.05
_PAUSE_WITHOUT_ASYNCIO = 0.25
_FREE_THREADED = "t" in sys.abiflags  # there, a task may run while we read it
_LINKS = (("cr_frame", "cr_await"), ("gi_frame", "gi_yieldfrom"), ("ag_frame", "ag_await"))


class Wait(NamedTuple):
    frames: tuple[PythonFrame, ...]  # leaf first
    labels: bytes
    tid: int


class _Seen(NamedTuple):
    waiter: int  # tells whether the task has run since
    wait: Wait | None  # None while it runs


class TaskWatcher:
    def __init__(self, hz: int) -> None:
        self.due = 0.0
        self._pause = max(1 / hz, _MIN_PAUSE)
        self._budget = _MAX_BUDGET
        self._last_look_ns = time.monotonic_ns()
        self._seen: dict[int, _Seen] = {}
        self._cpu_ns: dict[int, int] = {}
        self._waits: dict[Wait, int] = {}

    def take(self) -> dict[Wait, int]:
        """Nanoseconds, since the last take."""
        waits, self._waits = self._waits, {}
        return waits

    def look(self) -> None:
        now, began = time.monotonic_ns(), time.thread_time()
        elapsed, self._last_look_ns = now - self._last_look_ns, now
        if "asyncio" not in sys.modules or _FREE_THREADED:
            self.due = time.monotonic() + _PAUSE_WITHOUT_ASYNCIO
            return
        tasks, scale = _some_tasks()
        seen = {id(task): _see(task, tid) for task, tid in tasks}
        busy = self._busy_ns({tid for _, tid in tasks})
        self._credit(seen, {id(task): tid for task, tid in tasks}, elapsed * scale, busy)
        self._budget = min(self._budget + elapsed / 1e9 * _COST_SHARE, _MAX_BUDGET)
        self._budget -= time.thread_time() - began
        pause = max(self._pause, -self._budget / _COST_SHARE)
        # Of uneven length, so that the looks do not keep step with a loop.
        uneven = pause * (0.75 + now % 997 / 2000)
        self.due = time.monotonic() + (uneven if seen else max(pause, _PAUSE_WITHOUT_TASKS / 2))

    def _busy_ns(self, tids: set[int]) -> dict[int, int]:
        """The CPU time of the loops' threads since the last look."""
        before, self._cpu_ns = self._cpu_ns, {}
        for tid in tids - {0}:
            try:
                self._cpu_ns[tid] = time.clock_gettime_ns(~tid << 3 | 6)
            except OSError:
                continue
        return {tid: now - before.get(tid, now) for tid, now in self._cpu_ns.items()}

    def _credit(
        self, seen: dict[int, _Seen], tids: dict[int, int], elapsed: float, busy: dict[int, int]
    ) -> None:
        # We mostly get the GIL while the loop waits, so tasks seem suspended even if they ran in
        # between. Those that did share the loop's CPU time, which the CPU samples already show.
        before, self._seen = self._seen, seen
        ran = {key for key, it in seen.items() if it.wait is None or it != before.get(key)}
        runners = [tids[key] for key in ran]
        for key, (_, wait) in seen.items():
            if wait is None and key in before:
                wait = before[key].wait
            running = busy.get(tids[key], 0) / runners.count(tids[key]) if key in ran else 0
            if wait is not None and elapsed > running:
                self._waits[wait] = self._waits.get(wait, 0) + int(elapsed - running)


def blind_spots() -> Iterator[str]:
    """Notices of the waits that this process has and that we cannot see."""
    if _FREE_THREADED and "asyncio" in sys.modules:
        yield "on free-threaded Python, the waits of asyncio tasks show only as their event loop's"
    if "gevent.hub" in sys.modules:
        yield "the waits of greenlets show only as their hub's"


def _some_tasks() -> tuple[list[tuple[Any, int]], int]:
    """Tasks of running loops with their threads, and how many tasks each stands for."""
    module = sys.modules.get("asyncio.tasks")
    loops: list[tuple[int, Any]] = []
    lib.sp_list_event_loops(id(loops))
    tids = {id(loop): tid for tid, loop in loops}
    if sys.version_info >= (3, 14):
        everyone = [task for _, loop in loops for task in module.all_tasks(loop)]
    else:  # dereferencing all of a WeakSet would cost too much
        registry = getattr(module, "_scheduled_tasks", getattr(module, "_all_tasks", None))
        everyone = [] if registry is None else list(registry.data)
    step, found = 1 + len(everyone) // _TASKS_A_LOOK, []
    # The random module's state is the application's.
    for item in everyone[int.from_bytes(os.urandom(4)) % step :: step]:
        task = item if sys.version_info >= (3, 14) else item()
        if task is not None and not task.done() and (loop := task.get_loop()).is_running():
            tid = tids.get(id(loop)) or threads.native_id_of(getattr(loop, "_thread_id", None))
            found.append((task, tid))
    return found, step


def _see(task: Any, tid: int) -> _Seen:
    coroutine, waiter = task.get_coro(), getattr(task, "_fut_waiter", None)
    frames = () if getattr(coroutine, "cr_running", False) else tuple(_await_chain(coroutine))
    if not frames:
        return _Seen(0, None)
    value = _context_of(task).get(labels.current, labels.NO_LABELS)
    return _Seen(id(waiter), Wait(frames[::-1], value, tid))


def _await_chain(awaited: Any) -> Iterator[PythonFrame]:
    for _ in range(_MAX_DEPTH):
        # By type: looking an attribute up on a stranger's object could run its code.
        names = next((it for it in _LINKS if hasattr(type(awaited), it[0])), None)
        if names is None:
            awaited = _generator_behind(awaited)
            if awaited is None:
                return
            continue
        frame = getattr(awaited, names[0])
        if frame is None:
            return
        code, module = frame.f_code, frame.f_globals.get("__name__")
        texts = (module if type(module) is str else stem_of(code.co_filename), code.co_qualname)
        module, name, filename = (
            it if it.isascii() else valid_text(it) for it in (*texts, code.co_filename)
        )
        yield PythonFrame(Code(module, name, filename, code.co_firstlineno), frame.f_lineno or 0)
        awaited = getattr(awaited, names[1])


def _generator_behind(awaited: Any) -> Any:
    """`async for` and `__await__` put a wrapper between two frames, with no attribute to follow."""
    wrappers = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")
    return gc.get_referents(awaited)[0] if type(awaited).__name__ in wrappers else None


def _context_of(task: Any) -> Context:
    if sys.version_info >= (3, 12):
        return task.get_context()  # type: ignore[no-any-return]
    return next((it for it in gc.get_referents(task) if type(it) is Context), Context())
