"""The middleware's subscriber in one process."""

import atexit
import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from time import monotonic, time_ns

from selfprof._model.profile import ProfileData
from selfprof._model.recording import Recording
from selfprof._outputs.output import is_url
from selfprof._profiler import lifecycle, preload
from selfprof._record import sampler
from selfprof._support.errors import Error
from selfprof._support.options import Options
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web import history, servers
from selfprof._web.slow import SlowRequests

_prepared = False


def prepare(options: Options) -> None:
    """In any process, a master too. One that never serves may still be the last to exit."""
    global _prepared
    pushes = options.output and is_url(options.output)
    extras = ["directory", "spool", *(["pyroscope", "http"] if pushes else [])]
    preload.in_time(options, None, *(f"selfprof._outputs.{it}" for it in extras))
    if options.token and not _prepared:
        _prepared = True
        atexit.register(history.remove_if_unused)


class Worker:
    """An output, the history and slow requests each go on if another of them fails."""

    def __init__(self, options: Options, finish: Callable[..., None]) -> None:
        lifecycle.notice_fork()
        self.options = options
        self._sampler = sampler.current()
        self._symbolizer = Symbolizer(options)
        self._history = history.History(options, self._symbolizer) if options.token else None
        self._slow: SlowRequests | None = None
        self._settle_due = math.inf
        self._ending = False
        self._sampler.subscribe(self)
        lifecycle.call_at_exit(finish)
        servers.watch(lambda: finish(for_good=False))
        if self._history:
            self._attempt("history", self._history.begin)
        if options.mode == "wall":  # only a subscriber that is due hears of unfinished waits
            self._settle_due = monotonic() + 1
        if options.slow_requests:
            self._attempt("slow requests", self._begin_slow)
        if options.output:
            self._attempt("output", self._begin_output)
        self.on_end = self._slow.on_end if self._slow else None

    def _begin_slow(self) -> None:
        self._slow = SlowRequests(self.options, self._symbolizer.symbolize, self._report)

    def _begin_output(self) -> None:
        lifecycle.begin(self, self.options, is_child=servers.master_pid() != os.getpid())

    def welcome_this_thread(self) -> None:
        sampler.welcome_this_thread()

    def receive(self, recording: Recording) -> None:
        if self._slow:
            self._slow.receive(recording, last=self._ending)
        if self._history:
            self._attempt("history", self._history.append, recording, self._ending)

    def due(self) -> float:
        return 0 if self._slow and self._slow.has_work() else self._settle_due

    def export(self) -> None:
        if self._settle_due <= monotonic():
            self._settle_due = monotonic() + 0.95  # just ahead of the sampler's own drain
        if self._slow:
            self._attempt("slow requests", self._slow.write)

    def recent(self, seconds: float, *, timed: bool) -> AbstractContextManager[ProfileData]:
        """Of all the server's workers."""
        assert self._history
        end_ns = time_ns()
        self._sampler.flush()
        return self._history.reading(end_ns - int(seconds * 1e9), end_ns, timed=timed)

    def finish(self) -> None:
        self._ending = True
        self._sampler.unsubscribe(self)
        if self._history:
            with suppress(Error):
                self._history.end()
        if self._slow:
            self._attempt("slow requests", self._slow.write)
        self._attempt("output", lifecycle.end, self)

    def _attempt(self, topic: str, function: Callable[..., object], *arguments: object) -> None:
        try:
            function(*arguments)
        except Exception as error:
            self._report(topic, str(error) if isinstance(error, Error) else repr(error))

    def _report(self, topic: str, message: str) -> None:
        self._sampler.count_failure(f"{topic}: {message}", f"web {topic}")
