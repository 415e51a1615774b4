"""The process's one sampler: it runs the core for as long as it has subscribers.

`_control` orders changes of subscribers, and `_draining` the Recordings; they are taken in that
order. Both are real locks, which gevent leaves alone. The collector never takes `_control`, so that
its holder can wait for the collector to end.
"""

import os
from _thread import RLock
from collections.abc import Callable, Iterable
from time import monotonic
from types import CodeType

from selfprof._host import signals
from selfprof._model.recording import Recording
from selfprof._native._core import ffi, lib
from selfprof._record import labels, selftest, threads
from selfprof._record.collector import Collector
from selfprof._record.decode import Decoder
from selfprof._record.plan import Plan, make_plan, wish_of
from selfprof._record.stats import Statistics
from selfprof._support.errors import Error, UnsupportedError
from selfprof._support.hints import Any, Protocol
from selfprof._support.options import Options
from selfprof._support.pacing import pace_this_thread
from selfprof._support.warnings import warn_once

_DRAIN_SECONDS = 1.0
_BREATH_NS = 100_000


class Subscriber(Protocol):
    options: Options

    def receive(self, recording: Recording) -> None:
        """Called in order, one at a time, about once a second. It should be quick."""

    def due(self) -> float:
        """When to call `export`, by time.monotonic(); math.inf for never."""

    def export(self) -> None:
        """Called on the collector thread, just after `receive`, without the sampler's locks."""


class Sampler:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._control = RLock()
        self._draining = RLock()
        self._inside_drain = False
        self._subscribers: tuple[Subscriber, ...] = ()
        self._decoder = Decoder()
        self._collector: Collector | None = None
        self._next_drain = 0.0
        self._statistics = Statistics()

    def subscribe(self, subscriber: Subscriber) -> None:
        """Raises, and changes nothing, if its options cannot be served."""
        with self._control:
            everyone = (*self._subscribers, subscriber)
            plan = self._plan_for(everyone)
            try:
                self._switch(plan, everyone)
                _check(lib.sp_own_threads_start(id(_collect)))
            except BaseException:
                self.unsubscribe(subscriber)
                raise

    def unsubscribe(self, subscriber: Subscriber) -> None:
        """It receives everything up to now, and then no more."""
        with self._control:
            rest = tuple(it for it in self._subscribers if it is not subscriber)
            try:
                plan = self._plan_for(rest) if rest else None
            except Error:  # as when the signal has been taken; the others go on as they are
                plan = self._collector.plan if self._collector else None
            self._switch(plan, rest)
            if not rest:
                _displaced.clear()
                threads.unwatch()
                lib.sp_own_threads_stop()

    def flush(self, *, settle: bool = True) -> None:
        """Deliver everything up to now."""
        with self._draining:
            # A finalizer or a signal handler can call us from the middle of a drain.
            if self._collector is None or self._inside_drain:
                return
            self._inside_drain = True
            try:
                self._next_drain = monotonic() + _DRAIN_SECONDS
                recording = self._collector.collect(settle=settle)
                self._statistics.add(recording)
                for subscriber in self._subscribers:
                    self._guarded(subscriber.receive, recording)
            finally:
                self._inside_drain = False

    def stats(self) -> dict[str, Any]:
        with self._draining:
            self.flush(settle=False)
            return self._statistics.summary(running=self._collector is not None)

    def hand_over(self, signal: object, install: Callable[[], object]) -> object:
        """Let the host have a signal. If it is ours, go on with another, or else stop."""
        plan = self._collector and self._collector.plan
        if not plan or not signal or signal not in (plan.signal, plan.perf_signal):
            return install()
        with self._control:
            lib.sp_stop()
            try:
                return install()
            finally:
                self._guarded(self._resume)

    def _resume(self) -> None:
        if self._collector:
            wish = self._collector.plan.wish
            _displaced.add(wish.signal)
            try:
                self._switch(make_plan(wish, displaced=True), self._subscribers)
            except Error:
                lib.sp_counters().signal_taken = 1

    def _plan_for(self, subscribers: Iterable[Subscriber]) -> Plan:
        wish = wish_of([it.options for it in subscribers])
        running = self._collector and self._collector.plan
        if running and running.wish == wish and not lib.sp_counters().signal_taken:
            return running
        if not running:
            self._prepare()
        return make_plan(wish, displaced=wish.signal in _displaced)

    def _prepare(self) -> None:
        global _tested
        with self._draining:
            _check(lib.sp_prepare())
            self._decoder, self._statistics = Decoder(), Statistics()
            if not _tested:
                lib.sp_set_label_variable(id(labels.current), hash(labels.current))
                _kept.extend([labels.current, _collect])
                selftest.run(self._decoder)
                os.register_at_fork(
                    before=lib.sp_own_threads_pause, after_in_parent=lib.sp_own_threads_resume
                )
                signals.watch(lambda signal, install: current().hand_over(signal, install))
                _tested = True
            threads.watch()

    def _switch(self, plan: Plan | None, subscribers: tuple[Subscriber, ...]) -> None:
        with self._draining:
            changes = plan is not (self._collector and self._collector.plan)
            if changes:
                lib.sp_stop()
            try:
                self._guarded(self.flush)
            finally:
                self._subscribers = subscribers
                if changes:
                    self._collector = plan and Collector(plan, self._decoder)
                if changes and plan:
                    self._statistics.plan = plan
                    self._next_drain = monotonic() + _DRAIN_SECONDS
                    lib.sp_start(plan.config())

    def work(self) -> float:
        """Do what is due on the collector thread. Returns when to come back."""
        tasks = self._collector and self._collector.tasks
        if tasks and tasks.due <= monotonic():
            tasks.due = monotonic() + _DRAIN_SECONDS  # if it fails
            with self._draining:
                self._guarded(tasks.look)
        due = [it for it in self._subscribers if it.due() <= monotonic()]
        if due or self._next_drain <= monotonic():
            self._next_drain = monotonic() + _DRAIN_SECONDS
            self._guarded(lambda: self.flush(settle=bool(due)))
        for subscriber in due:
            self._guarded(subscriber.export)
        times = [it.due() for it in self._subscribers]
        return min(self._next_drain, *times, tasks.due if tasks else self._next_drain)

    def _guarded(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            self.count_failure(f"an internal error lost some samples: {error!r}", "internal")

    def count_failure(self, message: str, topic: str) -> None:
        self._statistics.count_failure(message)
        warn_once(topic, message)


_sampler = Sampler()
_tested = False
_displaced: set[str] = set()  # signals that the host took while we ran; a child inherits this
_kept: list[object] = []  # the core has their addresses


def current() -> Sampler:
    """A forked child gets a new one, with no subscribers and no locks held."""
    global _sampler
    if _sampler._pid != os.getpid():
        _sampler = Sampler()
    return _sampler


def _check(problem: Any) -> None:
    if problem != ffi.NULL:
        raise UnsupportedError(f"cannot sample: {ffi.string(problem).decode()}")


def _collect(turn: int) -> None:
    """The collector thread."""
    pace_this_thread(lambda: lib.sp_collector_wait(turn, _BREATH_NS))
    sampler = current()
    while lib.sp_collector_wait(turn, max(int((sampler.work() - monotonic()) * 1e9), _BREATH_NS)):
        pass


def welcome_this_thread() -> None:
    """Sample the calling thread from now on, even if its server has blocked all signals."""
    lib.sp_thread_begin(True)


def hide_code(code: CodeType) -> None:
    """Leave a launcher's function out of all stacks."""
    _kept.append(code)
    lib.sp_hide_code(id(code))


def call_after_c_fork(function: Callable[[int], None]) -> None:
    """For children that never run Python's fork hooks."""
    _kept.append(function)
    lib.sp_call_after_c_fork(id(function))
