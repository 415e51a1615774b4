"""The process's one sampler: it runs the core for as long as it has clients.

It has two locks, which are taken in this order: `_control` for a change of clients, and `_tending`
for what Python does for the store. The exporter thread never takes `_control`, so the holder of
that lock can wait for the exporter to end.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CodeType
from typing import Any

from selfprof._host import forks, pools, signals
from selfprof._native._core import ffi, lib
from selfprof._record import blind_spots, guest, labels, opcodes, posts, selftest, spans
from selfprof._record.heap import HeapSampler
from selfprof._record.plan import Plan, make_plan, wish_of
from selfprof._record.stats import Statistics
from selfprof._record.subscriptions import Subscription
from selfprof._record.support import FREE_THREADED
from selfprof._record.tasks import TaskWatcher
from selfprof._support.errors import Error, UnsupportedError
from selfprof._support.options import Options
from selfprof._support.pacing import pace_this_thread
from selfprof._support.system import thread, time
from selfprof._support.warnings import warn_once

_BREATH_NS = 100_000
_RETRY_NS = 10**9
_THREADS_MISSING = "our threads could not be started again after a fork, so nothing is exported"
_SHORT_SLEEP_SECONDS = 0.1  # for less, the exporter keeps its thread state


class Client:
    """Whoever wants the process sampled."""

    options: Options
    subscriptions: Sequence[Subscription] = ()

    def due(self) -> float:
        """When to call `export`, by time.monotonic(). If that comes nearer, call `reschedule`."""
        return math.inf

    def export(self) -> None:
        """Called on the exporter thread, just after a flush, without the sampler's locks."""


class Sampler:
    def __init__(self) -> None:
        self._control = thread.RLock()
        self._tending = thread.RLock()
        self._clients: tuple[Client, ...] = ()
        self._plan: Plan | None = None
        self._tasks: TaskWatcher | None = None
        self._statistics = Statistics()
        self._summons = 0
        self._charged = 0.0  # the exporter's CPU time, as far as it is accounted for
        self._heap = HeapSampler()

    def subscribe(self, client: Client) -> None:
        """Start serving a client. If its options cannot be served, raise and change nothing."""
        guest.uninterrupted(self._subscribe, client)

    def _subscribe(self, client: Client) -> None:
        with self._control:
            everyone = (*self._clients, client)
            plan = self._plan_for(everyone)
            try:
                self._switch(plan, everyone, [it.open for it in client.subscriptions])
                _check(lib.sp_own_threads_start(id(_export)))
                self.reschedule()
            except BaseException:
                self.unsubscribe(client)
                for subscription in client.subscriptions:
                    subscription.forget()
                raise

    def unsubscribe(self, client: Client) -> None:
        """Stop serving a client. Its subscriptions get everything up to now, and then no more."""
        guest.uninterrupted(self._unsubscribe, client)

    def _unsubscribe(self, client: Client) -> None:
        with self._control:
            rest = tuple(it for it in self._clients if it is not client)
            try:
                plan = self._plan_for(rest) if rest else None
            except Error:  # as when the signal has been taken; the others go on as they are
                plan = self._plan
            self._switch(plan, rest, [it.close for it in client.subscriptions])
            self._guarded(self._tend, client.subscriptions)
            if not rest:
                _displaced.clear()
                posts.unwatch_threads()
                lib.sp_own_threads_stop()

    def flush(self, *, settle: bool = True) -> None:
        """Bring the store up to now. With `settle`, that includes the waits under way."""
        guest.uninterrupted(self._flush, settle)

    def _flush(self, settle: bool) -> None:
        with self._tending:
            if self._plan is None:
                return
            self.restart_threads()
            if self._tasks:
                self._tasks.post_waits(settle=settle)
            posts.label_spans(settle=settle)
            self._describe()
            lib.sp_flush(False)
            self._tend(list(self._subscriptions()))

    def stats(self) -> dict[str, Any]:
        self._guarded(lambda: self.flush(settle=False))
        return self._statistics.summary(running=self._plan is not None)

    def restart_threads(self) -> None:
        """After a fork, the system may have refused to start them again."""
        if not (self._plan and _counters.own_threads_missing):
            return
        if lib.sp_own_threads_start(id(_export)) != ffi.NULL:
            self.count_failure(_THREADS_MISSING, "threads")

    def follow_mask(self, changed: set[int]) -> None:
        if (plan := self._plan) and not changed.isdisjoint((plan.signal, plan.perf_signal)):
            lib.sp_thread_follow_mask()

    def hand_over(self, signal: object, install: Callable[[], object]) -> object:
        """Let the host have a signal. If it is ours, go on with another, or else stop."""
        plan = self._plan
        if not plan or not signal or signal not in (plan.signal, plan.perf_signal):
            return install()
        with self._control:
            lib.sp_stop()
            try:
                return install()
            finally:
                guest.uninterrupted(self._guarded, self._resume)

    def _resume(self) -> None:
        if self._plan:
            _displaced.add(self._plan.wish.signal)
            try:
                self._switch(make_plan(self._plan.wish, displaced=True), self._clients, ())
            except Error:
                _counters.signal_taken = 1
                self.flush()

    def _plan_for(self, clients: Sequence[Client]) -> Plan:
        subscriptions = [it for client in clients for it in client.subscriptions]
        wish = wish_of([it.options for it in clients] + [it.options for it in subscriptions])
        if self._plan and self._plan.wish == wish and not _counters.signal_taken:
            return self._plan
        if not self._plan:
            self._prepare()
        return make_plan(wish, displaced=wish.signal in _displaced)

    def _prepare(self) -> None:
        global _tested
        with self._tending:
            _check(lib.sp_prepare())
            self._statistics, self._summons = Statistics(), 0
            if not _tested:
                lib.sp_set_label_variable(id(labels.current), hash(labels.current))
                opcodes.describe_all()
                selftest.run()
                _kept.extend([labels.current, _export, _attend])
                lib.sp_call_for_attention(id(_attend))
                forks.call_in_parent(lib.sp_own_threads_pause, lib.sp_own_threads_resume)
                signals.watch(
                    lambda signal, install: current().hand_over(signal, install),
                    lambda changed: _sampler.follow_mask(changed),
                )
                _tested = True
            posts.watch_threads()

    def _switch(
        self, plan: Plan | None, clients: tuple[Client, ...], steps: Sequence[Callable[[], None]]
    ) -> None:
        """The steps come between the last sample of the old plan and the first of the new."""
        with self._tending:
            changes = plan is not self._plan
            if changes:
                lib.sp_stop()
            try:
                self._guarded(self.flush)
                for step in steps:
                    step()
            finally:
                self._clients, self._plan = clients, plan
                if changes:
                    self._tasks = TaskWatcher(plan.wish.hz) if plan and plan.wish.wall else None
                    self._charged = 0.0
                    spans.watchers[:] = [
                        guest.rouse,
                        *([self._tasks.on_span] if self._tasks else ()),
                    ]
                if changes and plan:
                    self._statistics.plan = plan
                    _counters.signal_taken = 0
                if plan and plan.wish.pools:
                    pools.follow(pools.Carrier(guest.caller, guest.working_for))
                self._heap.want(bool(plan and plan.wish.memory))
                self._describe()
                if changes and plan:
                    lib.sp_start(plan.config())
                    self.reschedule()

    def _subscriptions(self) -> Iterator[Subscription]:
        return (it for client in self._clients for it in client.subscriptions)

    def _describe(self) -> None:
        if plan := self._plan:
            notices = (*plan.notices, *_troubles(plan), *self._heap.notices())
            of_wall = (*notices, *blind_spots.of_wall_time()) if self._tasks else notices
            self._statistics.notices = of_wall
            for subscription in self._subscriptions():
                is_wall = subscription.options.mode == "wall"
                subscription.describe(plan.period, of_wall if is_wall else notices)

    def _tend(self, subscriptions: Sequence[Subscription]) -> None:
        for subscription in subscriptions:
            for failure in subscription.tend():
                self.count_failure(failure, f"output {subscription.options.output}")

    def reschedule(self) -> float:
        """Have the exporter woken for whatever is due next. Returns the seconds until then."""
        tasks = self._tasks
        due = min([*(it.due() for it in self._clients), tasks.due if tasks else math.inf])
        seconds = max(due - time.monotonic(), 0.001)
        if seconds < math.inf:
            lib.sp_wake_exporter(int(seconds * 1e9))
        return seconds

    def work(self) -> None:
        """Do what is due on the exporter thread."""
        if tasks := self._tasks:
            before, self._charged = self._charged, time.thread_time()
            with self._tending:  # waking up costs as much as a look, so all of it is counted
                self._guarded(tasks.tend, max(self._charged - before, 0) if before else 0)
        due = [it for it in self._clients if it.due() <= time.monotonic()]
        if not due and self._summons == _counters.summons:
            return
        began, self._summons = time.thread_time(), _counters.summons
        self._guarded(lambda: self.flush(settle=bool(due)))
        for client in due:
            self._guarded(client.export)
        self._charged += time.thread_time() - began

    def _guarded(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            self.count_failure(f"an internal error lost some samples: {error!r}", "internal")

    def count_failure(self, message: str, topic: str) -> None:
        self._statistics.count_failure(message)
        warn_once(topic, message)


_counters = lib.sp_counters()  # each call would give up the GIL
_sampler = Sampler()
_tested = False
_displaced: set[str] = set()  # signals that the host took while we ran; a child inherits this
_kept: list[object] = []  # the core has their addresses


def current() -> Sampler:
    forks.notice()
    return _sampler


def _start_afresh() -> None:
    """A forked child has no clients, and holds none of the locks."""
    global _sampler
    _sampler = Sampler()
    spans.after_fork()
    posts.unwatch_threads()


forks.call_in_child(_start_afresh)


def _attend(_: int) -> None:
    current().restart_threads()


def _check(problem: Any) -> None:
    if problem != ffi.NULL:
        raise UnsupportedError(f"cannot sample: {ffi.string(problem).decode()}")


def _troubles(plan: Plan) -> list[str]:
    found = {}
    if _counters.signal_taken:
        found["taken"] = f"sampling has stopped: {plan.wish.signal} was taken over"
    if _counters.threads_unarmed:
        found["unarmed"] = "some threads are not sampled: the system refused them a timer"
    if _counters.own_threads_missing:
        found["threads"] = _THREADS_MISSING
    if not guest.is_guarded:
        found["guard"] = "on this Python, a garbage collection may start on selfprof's thread"
    if _counters.lost_posts:
        found["posts"] = (
            "the ring was full: some labels, counts, thread names or waits may be missing"
        )
    for topic, notice in found.items():
        warn_once(topic, notice)
    return list(found.values())


def _export(turn: int) -> None:
    """The core calls this on the exporter thread, whenever that has been woken."""
    if FREE_THREADED:  # there is no GIL to give up, but only a few objects may be made at a time
        pace_this_thread(guest.renew, always=True)
    else:
        pace_this_thread(partial(guest.wait, lib.sp_exporter_pause, (turn, _BREATH_NS)))
    sampler = current()
    try:
        while True:
            sampler.work()
            if sampler.reschedule() > _SHORT_SLEEP_SECONDS:
                return
            if not guest.wait(lib.sp_exporter_wait, (turn,)):
                return
    except BaseException as error:  # even one that the host has sent to every thread
        lib.sp_wake_exporter(_RETRY_NS)
        sampler.count_failure(f"an internal error delayed an export: {error!r}", "internal")


def welcome_this_thread() -> None:
    """Sample the calling thread from now on, even if its server has blocked all signals."""
    lib.sp_thread_begin(True)


def hide_code(code: CodeType) -> None:
    """Leave a launcher's function out of all stacks."""
    _kept.append(code)
    lib.sp_hide_code(id(code))
