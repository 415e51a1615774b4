"""Follows the workers of multiprocessing, which skip atexit and, if spawned, inherit nothing."""

import os
import sys
from collections.abc import Callable
from time import process_time
from typing import Any

from selfprof._support.options import Options

_SPAWNED = "--multiprocessing-fork"  # the last argument of such a worker
_LAST = -1000  # of a worker's finalizers

# A pool's worker saves its profile once the CPU time since it last did is over both of these:
_UNSAVED_SHARE = 0.05  # of its life's
_UNSAVED_COSTS = 10  # times the cost of the cheapest save

_Begin = Callable[[object, Options], None]


def is_importing_main() -> bool:
    """Whether a spawned worker is running its parent's main module, `start()` and all."""
    module = sys.modules.get("multiprocessing.process")
    return bool(module and getattr(module.current_process(), "_inheriting", False))


def _is_spawned_and_waiting() -> bool:
    """Whether multiprocessing has spawned this process, which has yet to run its Process."""
    process = sys.modules["multiprocessing.process"]
    is_new = _SPAWNED in sys.orig_argv and process.parent_process() is None
    return is_new or is_importing_main()


def prepare_spawned_worker() -> None:
    """Before Python's first line, import what it is about to, so that our hooks can go in."""
    if _SPAWNED in sys.orig_argv:
        import multiprocessing.util  # noqa: F401


class _ExitHook:
    def __init__(self, at_exit: Callable[[], None], in_worker: Callable[[], None]) -> None:
        self._at_exit, self._in_worker = at_exit, in_worker
        self._finalizer: Any = None
        self._pid = 0

    def install(self) -> None:
        if self._pid != os.getpid() or not self._finalizer.still_active():
            util = sys.modules["multiprocessing.util"]
            self._finalizer = util.Finalize(None, self._at_exit, exitpriority=_LAST)
            self._pid = os.getpid()
        self._in_worker()


_hook: _ExitHook | None = None


def call_at_worker_exit(at_exit: Callable[[], None], in_worker: Callable[[], None]) -> None:
    """If this process is a worker, or is about to become one, call `in_worker` now or then."""
    global _hook
    util, process = map(sys.modules.get, ("multiprocessing.util", "multiprocessing.process"))
    if not hasattr(util, "Finalize") or util is None or process is None:
        return
    if _hook is None:
        _hook = _ExitHook(at_exit, in_worker)
        util.register_after_fork(_hook, _ExitHook.install)  # a new worker drops all finalizers
        if _is_spawned_and_waiting():  # it runs no fork hooks, but calls this empty method
            spawned = sys.modules["multiprocessing.context"].SpawnProcess
            spawned._after_fork = staticmethod(_hook.install)
    if process.parent_process() is not None or is_importing_main():
        _hook.install()


_other_savers: list[Callable[[], None]] = []


def also_save(save: Callable[[], None]) -> None:
    """Call this too whenever a pool's worker saves. Forked children inherit that."""
    _other_savers.append(save)


class _SavingPut:
    def __init__(self, put: Callable[[object], None], save: Callable[[], None]) -> None:
        self._put, self._save = put, save
        self._due, self._cost = 0.0, 0.0

    def __call__(self, result: object) -> None:
        began = process_time()
        if began >= self._due:
            for save in (self._save, *_other_savers):
                save()
            now = process_time()
            # The first save reads symbol tables, so it says nothing about the next.
            self._cost = min(now - began, self._cost or 1.0) if self._due else 0.0
            self._due = now + max(now * _UNSAVED_SHARE, self._cost * _UNSAVED_COSTS)
        self._put(result)


def call_before_results(save: Callable[[], None]) -> None:
    """Leaving a `with Pool()` block kills the workers as soon as their last result is in."""
    process = sys.modules["multiprocessing.process"].current_process()
    pool_worker = getattr(sys.modules.get("multiprocessing.pool"), "worker", False)
    if getattr(process, "_target", None) is pool_worker:
        results = process._args[1]
        if not isinstance(results.put, _SavingPut):
            results.put = _SavingPut(results.put, save)


class _Passenger:
    """Travels with every Process object, and starts a session in the worker that unpickles it."""

    def __init__(self, key: object, options: Options, begin: _Begin) -> None:
        self._arguments = (key, options._replace(symbolizer=None), begin)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, self._arguments


def _arrive(key: object, options: Options, begin: _Begin) -> _Passenger:
    begin(key, options)
    return _Passenger(key, options, begin)


def _inherited_settings() -> dict[str, object]:
    settings: dict[str, object] = sys.modules["multiprocessing.process"].current_process()._config
    return settings


def follow(key: object, options: Options, begin: _Begin) -> None:
    if options.children:
        _inherited_settings()[f"selfprof {key}"] = _Passenger(key, options, begin)


def unfollow(key: object) -> None:
    if isinstance(key, str) and "multiprocessing.process" in sys.modules:
        _inherited_settings().pop(f"selfprof {key}", None)
