"""Samples the wall time of suspended tasks and greenlets, which are on no thread's stack.

The exporter thread looks at them with the GIL held, and gives each the time since the last look. C
could not do that safely: a task's chain of awaits changes, and is freed, whenever its loop runs.

Two things make an idle process cheap. While the loops' threads use no CPU time, their tasks cannot
have moved, and the look is left out ("standing still"). While the looks find nothing new, they grow
rare until a request begins ("dozing").
"""

from collections.abc import Iterable

from selfprof._native._core import lib
from selfprof._record import spans
from selfprof._record.guest import let_go, post
from selfprof._record.ledger import Ledger
from selfprof._record.waiters import Finder, can_find_any, note_runner, requests_on_threads
from selfprof._support.system import time

_COST_SHARE = 0.004  # of a core
_MAX_BUDGET = 0.01  # CPU seconds that can be saved up, so that a slow look causes no long pause
_MIN_PAUSE = 0.01
_PAUSE_WITHOUT_TASKS = 0.025
_PAUSE_WITHOUT_SCHEDULER = 0.25
_STILL_PAUSE = 1.0  # also how soon another thread's new loop is found, while these stand still
_POST_PAUSE = 0.1
_LOOKS_BEFORE_DOZING = 4
_DOZE_SHARE = 0.25  # of the time for which nothing has changed
_MAX_DOZE = 1.0
_COARSE_CLOCKS = lib.sp_kernel().is_gvisor  # a thread may run without its clock moving


class TaskWatcher:
    """Decides when to look. The exporter must wake by `due`, and call `tend` whenever it does."""

    def __init__(self, hz: int) -> None:
        self.due = self._next_look = self._next_search = self._next_post = 0.0
        self._least_pause = self._pause = max(1 / hz, _MIN_PAUSE)
        self._budget, self._budget_at = _MAX_BUDGET, time.monotonic()
        self._finder = Finder()
        self._ledger = Ledger()
        self._working: dict[int, int] = {}  # at the last look, as are the next two
        self._cpu_ns: dict[int, int] = {}  # of the loops' threads
        self._activity = -1
        self._counters = lib.sp_counters()
        self._changed_ns = time.monotonic_ns()
        self._unchanged_looks = 0
        self._last_waits: dict[int, tuple[bytes, ...]] = {}  # one that is running keeps its own
        self._stood_still = self._is_dozing = False
        self._roused_ns = 0

    def on_span(self, span: spans.Span) -> None:
        """Called on the host's thread, as a request begins."""
        note_runner(span)
        self._changed_ns = now_ns = time.monotonic_ns()
        if self._is_dozing:
            # The first look comes at random, to meet a short request as often as it should.
            self._is_dozing, delay_ns = False, now_ns % 997 * int(self._least_pause * 1e6)
            self._roused_ns = now_ns + delay_ns - int(self._least_pause * 1e9)
            self.due = self._next_look = (now_ns + delay_ns) / 1e9
            lib.sp_wake_exporter(delay_ns)

    def tend(self, cost: float) -> None:
        """`cost` is the CPU time that the exporter has used for us since the last call."""
        now = time.monotonic()
        self._budget = min(self._budget + (now - self._budget_at) * _COST_SHARE, _MAX_BUDGET) - cost
        self._budget_at, self.due = now, self._next_look
        if now >= self._next_look:
            self.due = now + _STILL_PAUSE  # if it fails
            self._catch_up()
        if now >= self._next_post:
            self.post_waits(settle=False)

    def post_waits(self, *, settle: bool) -> None:
        if settle:
            self._catch_up()
        self._next_post = time.monotonic() + _POST_PAUSE
        for wait, wall_ns in self._ledger.take().items():
            post(lib.SP_TASK_WAITED, wall_ns, wait)

    def _catch_up(self) -> None:
        held: list[object] = []  # a task may end while we look at it
        try:
            self._look_if_needed(held)
        finally:
            let_go(held)

    def _look_if_needed(self, held: list[object]) -> None:
        now, now_ns = time.monotonic(), time.monotonic_ns()
        can_find = can_find_any()
        cpu_ns, working = _cpu_ns_of(self._cpu_ns), requests_on_threads(held) if can_find else {}
        activity = self._counters.activity
        may_be_more = activity != self._activity  # a thread may have started a loop
        seen = self._ledger.seen
        lacks_some = not seen or bool({*spans.under_way}.difference(seen, working))
        must_search = may_be_more and (lacks_some or now >= self._next_search)
        is_still = (cpu_ns, working) == (self._cpu_ns, self._working) and 0 not in cpu_ns
        pause = max(self._least_pause, -self._budget / _COST_SHARE)
        if is_still and not _COARSE_CLOCKS and not must_search:
            self._ledger.credit_unchanged(now_ns)
            self._stood_still, self._next_look = True, now + pause
            lib.sp_wake_exporter_on_activity()
            is_quiet = activity == self._counters.activity
            self.due = now + _STILL_PAUSE if is_quiet else self._next_look
            self._pause = pause
            return
        if self._stood_still:  # until a moment ago
            busy_ns = sum(cpu_ns.values()) - sum(self._cpu_ns[tid] for tid in cpu_ns)
            self._ledger.credit_unchanged(now_ns - busy_ns - int(self._pause * 1e9))
        elif self._is_dozing:  # if there was a change, then as likely early as late
            self._ledger.credit_unchanged((self._ledger.credited_ns + now_ns) // 2)
        self._ledger.credit_unchanged(self._roused_ns)
        self._activity, self._working = activity, working
        self._stood_still, self._next_search = False, now + _STILL_PAUSE
        if not can_find:
            self._ledger.credit({}, now_ns, {})
            self.due = self._next_look = now + _PAUSE_WITHOUT_SCHEDULER
            return
        self._look(now_ns, cpu_ns, held)
        self._schedule(now_ns, pause if self._ledger.seen else max(pause, _PAUSE_WITHOUT_TASKS))

    def _schedule(self, now_ns: int, pause: float) -> None:
        doze = min((now_ns - self._changed_ns) / 1e9 * _DOZE_SHARE, _MAX_DOZE)
        is_idle = self._unchanged_looks >= _LOOKS_BEFORE_DOZING and doze > pause
        # Of uneven length, so that the looks do not keep step with a loop.
        awake, asleep = (now_ns / 1e9 + it * (0.75 + now_ns % 997 / 2000) for it in (pause, doze))
        self.due = self._next_look = asleep if is_idle else awake
        self._is_dozing = is_idle
        if spans.under_way:  # only now, since one may begin at any moment
            self._is_dozing, self.due, self._next_look = False, awake, awake

    def _look(self, now_ns: int, cpu_ns: dict[int, int], held: list[object]) -> None:
        seen = self._finder.find(self._working, held)
        tids, before = {it.tid for it in seen.values()}, self._cpu_ns
        self._cpu_ns = cpu_ns if tids == cpu_ns.keys() else _cpu_ns_of(tids)
        busy = {tid: now - before.get(tid, now) for tid, now in self._cpu_ns.items()}
        self._unchanged_looks += 1
        waits = {key: it.waits or self._last_waits.get(key, ()) for key, it in seen.items()}
        if not waits or waits != self._last_waits:
            self._unchanged_looks, self._changed_ns, self._last_waits = 0, now_ns, waits
        self._ledger.credit(seen, now_ns, busy)


def _cpu_ns_of(tids: Iterable[int]) -> dict[int, int]:
    """Read the CPU clocks of the threads that still exist. The id 0 is an unknown thread's."""
    found = {}
    for tid in tids:
        try:
            # This is the id that Linux gives a thread's CPU clock.
            found[tid] = tid and time.clock_gettime_ns(~tid << 3 | 6)
        except OSError:
            continue
    return found
