"""What a middleware has running in one process."""

import atexit
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from selfprof._profiler import lifecycle, session
from selfprof._record import posts, sampler
from selfprof._support.errors import Error
from selfprof._support.options import Options
from selfprof._support.system import os
from selfprof._web import servers
from selfprof._web.failures import attempt
from selfprof._web.request import Request

if TYPE_CHECKING:  # each is imported only if the options ask for it
    from selfprof._web import dumps, history, slow
    from selfprof._web.history import History

_cleans_up = False


def prepare(options: Options) -> None:
    """Import what the options need, and arrange to remove the history at exit.

    A master calls this too: though it never serves, it may be the last process to exit.
    """
    global dumps, history, slow, _cleans_up
    if options.output:
        with suppress(Error):  # the worker will report it
            session.import_all_for(options)
    if options.slow_requests:
        from selfprof._web import slow
    if options.token:
        from selfprof._web import dumps, history

        if not _cleans_up:
            _cleans_up = True
            atexit.register(history.remove_if_unused)


class Worker(sampler.Client):
    """An output, the history, dumps and slow requests each go on if another of them fails."""

    def __init__(self, options: Options, finish: Callable[..., None]) -> None:
        self.options = options
        self._history: History | None = None
        self._answerer: dumps.Answerer | None = None
        self._slow: slow.SlowRequests | None = None
        self._sampler = sampler.current()
        self._sampler.subscribe(self)
        lifecycle.call_at_exit(finish)
        servers.watch(lambda: finish(for_good=False))
        if options.token:
            self._history = attempt("history", history.join, options)
        if self._history:  # they share a directory, and so the warning if that cannot be used
            self._answerer = attempt("history", dumps.Answerer, options)
        if options.slow_requests:
            self._slow = attempt("slow requests", slow.SlowRequests, options)
        if options.output:
            is_child = servers.master_pid() != os.getpid()
            attempt("output", lambda: lifecycle.begin(self, options, is_child=is_child))

    def welcome_this_thread(self) -> None:
        sampler.welcome_this_thread()

    def on_end(self, request: Request) -> None:
        """This is called on the request's own thread."""
        posts.end_span(request, slow=self._slow is not None and self._slow.keeps(request))

    def history(self) -> "History":
        """It makes profiles of all the server's workers."""
        if self._history is None:
            raise Error("this process keeps no history")
        return self._history

    def dump_all_workers(self) -> str:
        if self._answerer is None:
            raise Error("this process answers no dumps")
        return self._answerer.dump_all_workers()

    def finish(self) -> None:
        if self._answerer:
            attempt("dump", self._answerer.leave)
        if self._history:
            attempt("history", self._history.leave)
        if self._slow:
            attempt("slow requests", self._slow.finish)
        self._sampler.unsubscribe(self)
        attempt("output", lifecycle.end, self)
