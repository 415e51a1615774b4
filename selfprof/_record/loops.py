"""Lists the asyncio tasks of running event loops. chains.py explains the list `held`."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextvars import Context
from typing import Any

from selfprof._host import threads
from selfprof._native._core import lib
from selfprof._record import labels
from selfprof._record.support import FREE_THREADED
from selfprof._support.pacing import paced
from selfprof._support.system import thread

_MAX_LOOPS = 1024
_ASKS_EACH_LOOP = sys.version_info >= (3, 14) or FREE_THREADED

_loop_threads: dict[int, int] = {}  # by the ids of loops that, like uvloop, keep this to themselves


class TaskList:
    """`entries` are cheap to list, so a caller can choose among them before it looks at any."""

    def __init__(self, held: list[object]) -> None:
        self._held = held
        self._tids: dict[int, int | None] = {}  # by the id of the loop; None if that is not running
        self.entries: Sequence[Any] = []
        module: Any = sys.modules.get("asyncio.tasks")
        if not _ASKS_EACH_LOOP:
            registry = getattr(module, "_scheduled_tasks", getattr(module, "_all_tasks", None))
            self.entries = [] if registry is None else [*registry.data]
        elif hasattr(module, "all_tasks"):
            loops: list[tuple[int, Any]] = []
            lib.sp_list_event_loops(id(loops))
            if own := _running_loop():
                loops.append((thread.get_native_id(), own))
            distinct = {id(loop): loop for _, loop in loops}.values()
            self._tids = {id(loop): tid for tid, loop in loops}
            self.entries = [task for loop in distinct for task in module.all_tasks(loop)]
            held += *distinct, *self.entries

    def unfinished(self, entries: Sequence[Any]) -> Iterator[tuple[Any, int]]:
        """Yield each unfinished task with its loop's thread, or with 0 if that is not known."""
        for entry in paced(entries):
            self._held.append(task := entry if _ASKS_EACH_LOOP else entry())
            if task is None or task.done():
                continue
            if id(loop := task.get_loop()) not in self._tids:
                self._tids[id(loop)] = _thread_of(loop) if loop.is_running() else None
            if (tid := self._tids[id(loop)]) is not None:
                yield task, tid


def note_running_loop() -> None:
    """Only a loop's own thread can tell that it runs that loop."""
    if (loop := _running_loop()) and not hasattr(loop, "_thread_id"):
        if len(_loop_threads) >= _MAX_LOOPS:
            _loop_threads.clear()
        _loop_threads[id(loop)] = thread.get_ident()


def labels_of(task: Any, held: list[object]) -> bytes:
    """Returns the value that `labels.current` has in the task's context."""
    if sys.version_info >= (3, 12):
        context: Context = task.get_context()
    else:
        held += (referents := gc.get_referents(task))
        context = next((it for it in referents if type(it) is Context), Context())
    return context.get(labels.current, labels.NO_LABELS)


def _running_loop() -> Any:
    getter = getattr(sys.modules.get("_asyncio"), "_get_running_loop", None)
    return getter and getter()


def _thread_of(loop: object) -> int:
    ident = getattr(loop, "_thread_id", None) or _loop_threads.get(id(loop), 0)
    return getattr(threads.running().get(ident), "native_id", 0) or 0
