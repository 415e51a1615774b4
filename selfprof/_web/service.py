"""A middleware's options, and the worker that serves them in the present process."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from selfprof._host import forks
from selfprof._record.support import require_extension
from selfprof._support.errors import Error, OptionError
from selfprof._support.imports import standard_library
from selfprof._support.options import Options, resolve
from selfprof._support.system import os, thread
from selfprof._support.warnings import warn_once
from selfprof._web.request import FindRoute, Request

if TYPE_CHECKING:
    from selfprof._web.worker import Worker

_MAX_THREADS = 4096

_thread_id = getattr(thread, "get_native_id", thread.get_ident)
_services: dict[Options, "Service"] = {}


class Service:
    """Making one starts nothing: that may be in a master, which is about to fork.

    Whatever goes wrong is logged once, and the application is served as if we were not there.
    """

    def __init__(self, options: Options, problem: str | None = None) -> None:
        self.options = options
        self.has_route = options.token is not None
        self.problem = problem
        self._worker: Worker | None = None
        self._pid = 0
        self._locks: dict[int, thread.RLock] = {}  # by process: a parent's may be held
        self._welcomed: set[int] = set()
        if problem is None:
            try:
                with standard_library():
                    self._prepare()
            except Exception as error:
                self.problem = _words(error)
        self._usable = self.problem is None
        if not self._usable:
            self._warn()

    def _prepare(self) -> None:
        require_extension()
        # Imported now, so that no request waits for it and workers share it.
        from selfprof._web import worker

        worker.prepare(self.options)
        forks.call_in_child(self._welcomed.clear)  # ids are used again in time

    def begin(self, method: str | None, source: Any, find: FindRoute) -> Request | None:
        """None if this process is not profiled."""
        if _thread_id() not in self._welcomed:  # as in a new process, whose threads have new ids
            self.worker()
        worker = self._worker
        return None if worker is None else Request(method, source, find, worker.on_end)

    def worker(self) -> "Worker | None":
        """Start it if this process has not tried yet. The calling thread is sampled from now on."""
        pid = os.getpid()
        if self._pid != pid:
            with self._locks.setdefault(pid, thread.RLock()):
                if self._pid != pid:
                    self._welcomed.clear()
                    self._worker = None
                    if self._usable:
                        self._start()
                    self._pid = pid
        if worker := self._worker:
            worker.welcome_this_thread()
        if len(self._welcomed) >= _MAX_THREADS:  # some servers make a thread for each request
            self._welcomed.clear()
        self._welcomed.add(_thread_id())
        return worker

    def _start(self) -> None:
        from selfprof._web.worker import Worker

        try:
            self._worker = Worker(self.options, self.finish)
        except Exception as error:
            self.problem = _words(error)
            self._warn()

    def finish(self, *, for_good: bool = True) -> None:
        """Write what is left. Unless `for_good`, the next request starts profiling again."""
        if self._pid != os.getpid():
            return
        with self._locks[self._pid]:
            worker, self._worker = self._worker, None
            if worker:
                self.problem = "this process is ending"
                worker.finish()
                if not for_good:
                    self._pid = 0
                    self._welcomed.clear()

    def _warn(self) -> None:
        warn_once(f"web {self.problem}", f"requests are not profiled: {self.problem}")


def service_for(*settings: object) -> Service:
    """Of dicts of options, the later win. It never raises.

    Equal options share a service, since Django makes its middleware anew for each handler.
    """
    try:
        given: dict[str, object] = {}
        for it in settings:
            if not isinstance(it, Mapping | None):
                raise OptionError(f"SELFPROF must be a dict of options, not {type(it).__name__}")
            given |= {str(key).lower(): value for key, value in (it or {}).items()}
        options = resolve(given, web=True)
        return _services.get(options) or _services.setdefault(options, Service(options))
    except Exception as error:
        return Service(Options(), _words(error))


def _words(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else repr(error)
