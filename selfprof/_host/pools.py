"""Python's thread pools: each piece of work learns where it was submitted.

Nothing is imported for this. A pool's module is patched when a thread next starts, and no pool can
work before that. The wrappers stay for good, and do nothing while `caller()` gives None.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from types import MethodType
from typing import Any, NamedTuple

_Function = Callable[..., object]


class Carrier(NamedTuple):
    caller: Callable[[], bytes | None]
    working_for: Callable[[bytes, _Function], _Function]

    def bind(self, caller: bytes | None, function: Any) -> Any:
        return self.working_for(caller, function) if caller and callable(function) else function


_EXECUTORS = "concurrent.futures.thread"

_patched: set[str] = set()


def follow(carrier: Carrier) -> None:
    thread_class: Any = threading.Thread
    if "threading" not in _patched:
        _patched.add("threading")
        start = thread_class.start

        @wraps(start)
        def patch_and_start(thread: threading.Thread) -> Any:
            _patch_loaded(carrier, None if _EXECUTORS in _patched else carrier.caller())
            return start(thread)

        thread_class.start = patch_and_start
    _patch_loaded(carrier, None)


def _patch_loaded(carrier: Carrier, starter: bytes | None) -> None:
    if work_item := _unpatched(_EXECUTORS, "_WorkItem"):
        _patch_work_items(work_item, carrier, starter)
    if thread_pool := _unpatched("multiprocessing.pool", "ThreadPool"):
        _patch_thread_pool(thread_pool, carrier)


def _unpatched(module: str, name: str) -> Any:
    found = None if module in _patched else getattr(sys.modules.get(module), name, None)
    if found:
        _patched.add(module)
    return found


class _Run:
    """Stands for the method. A wrapping function's frame would be kept by the work's exceptions."""

    def __init__(self, run: _Function, carrier: Carrier) -> None:
        self._run, self._carrier = run, carrier

    def __get__(self, item: Any, owner: object = None) -> Any:
        if item is None:
            return self._run
        run = MethodType(self._run, item)
        # A green thread would lend its caller to all the others on its native thread.
        is_native = threading.get_ident.__module__ == "_thread"
        return self._carrier.bind(item._selfprof_caller, run) if is_native else run


def _patch_work_items(work_item: Any, carrier: Carrier, starter: bytes | None) -> None:
    initialize = work_item.__init__

    @wraps(initialize)
    def note_caller(item: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(item, *arguments, **keywords)
        item._selfprof_caller = carrier.caller()

    # An executor makes its first item just before it starts its first thread.
    work_item._selfprof_caller = starter
    work_item.__init__, work_item.run = note_caller, _Run(work_item.run, carrier)


def _patch_thread_pool(pool_class: Any, carrier: Carrier) -> None:
    apply, generate = pool_class.apply_async, pool_class._guarded_task_generation

    @wraps(apply)
    def apply_async(pool: object, func: object, *arguments: Any, **keywords: Any) -> Any:
        caller = carrier.caller()
        if "callback" in keywords:  # joblib submits the next task from there
            keywords["callback"] = carrier.bind(caller, keywords["callback"])
        return apply(pool, carrier.bind(caller, func), *arguments, **keywords)

    @wraps(generate)
    def generate_tasks(pool: object, job: object, func: object, iterable: object) -> Any:
        return generate(pool, job, carrier.bind(carrier.caller(), func), iterable)

    pool_class.apply_async, pool_class._guarded_task_generation = apply_async, generate_tasks
