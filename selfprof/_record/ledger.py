"""Turns looks at suspended tasks into wall time.

A look gives each waiter the time since the last one. That is right on average, even for requests
so short that most are never seen. But it can be a whole interval off at either end of a request.
So a request that turns out to be long, and was sure to be seen, is held to its true start and end.
"""

from collections import Counter
from typing import NamedTuple

from selfprof._record import spans
from selfprof._record.waiters import Waiter
from selfprof._support.system import time

_MAX_PREPAID_LOOKS = 4
_MAX_INTERVAL_NS = 10**9  # the store soon forgets the labels of a request that has ended
_LONG_LOOKS = 2  # a request is long if it lasts for this many intervals


class _Followed(NamedTuple):
    span: spans.Span
    first: Waiter
    interval_ns: int  # before the look that first saw it
    early_ns: int  # the part of that look's credit that lies before its start, and is held back


class Ledger:
    def __init__(self) -> None:
        self.seen: dict[int, Waiter] = {}
        self.credited_ns = time.monotonic_ns()
        self._followed: dict[int, _Followed] = {}
        self._prepaid_ns: dict[int, int] = {}  # by thread
        self._waits: Counter[bytes] = Counter()

    def take(self) -> Counter[bytes]:
        waits, self._waits = self._waits, Counter()
        return waits

    def credit_unchanged(self, until_ns: int) -> None:
        """Give out the time up to `until_ns`, in which all waiters stood as at the last look."""
        if until_ns <= self.credited_ns:
            return
        for key, waiter in self.seen.items():
            end_ns = _end_ns(self._followed[key].span) if key in self._followed else None
            self._share(
                waiter, (min(until_ns, end_ns or until_ns) - self.credited_ns) * waiter.scale
            )
        self.credited_ns = until_ns

    def credit(self, seen: dict[int, Waiter], now_ns: int, busy_ns: dict[int, int]) -> None:
        """Give each waiter that a look has seen the time since the last look.

        `busy_ns` is the CPU time that each loop's thread has used since then.
        """
        elapsed = now_ns - self.credited_ns
        for key in self._followed.keys() - seen.keys():
            self._close(key, elapsed)
        running = self._running_ns(seen, elapsed, busy_ns)
        for key, waiter in seen.items():
            ns = elapsed * waiter.scale - running.get(key, 0)
            can_follow = waiter.scale == 1 and elapsed < _MAX_INTERVAL_NS
            if can_follow and key not in self._followed and (it := spans.under_way.get(key)):
                early_ns = max(min(int(it.began * 1e9) - self.credited_ns, ns), 0)
                self._followed[key] = _Followed(it, waiter, elapsed, early_ns)
                ns -= early_ns
            self._share(waiter, ns)
        self.seen, self.credited_ns = seen, now_ns

    def _close(self, key: int, elapsed: int) -> None:
        """Settle a request that is gone: a long one gets its end, a short one its early part."""
        it = self._followed.pop(key)
        end_ns, last = _end_ns(it.span), self.seen[key]
        if end_ns and (it.span.seconds or 0) * 1e9 > _LONG_LOOKS * max(it.interval_ns, elapsed):
            self._share(last, (end_ns - self.credited_ns) * last.scale)
        else:
            self._share(it.first, it.early_ns)

    def _running_ns(
        self, seen: dict[int, Waiter], elapsed: int, busy_ns: dict[int, int]
    ) -> dict[int, int]:
        """Estimate for how long each waiter ran since the last look, which is not time of waiting.

        We mostly get the GIL while the loop waits, so tasks seem suspended even if they ran in
        between. Those that did share the loop's CPU time, which the CPU samples already show. One
        that is found running gets no time, and so has paid for some of that in advance.
        """
        owed = {tid: ns - self._prepaid_ns.get(tid, 0) for tid, ns in busy_ns.items()}
        for it in seen.values():
            if it.is_running and it.tid in owed:
                owed[it.tid] -= elapsed * it.scale
        most = _MAX_PREPAID_LOOKS * elapsed
        self._prepaid_ns = {tid: min(-ns, most) for tid, ns in owed.items() if ns < 0}
        ran = {key: it.tid for key, it in seen.items() if it.waits and it != self.seen.get(key)}
        runners = Counter(ran.values())
        return {key: max(owed.get(tid, 0), 0) // runners[tid] for key, tid in ran.items()}

    def _share(self, waiter: Waiter, ns: int) -> None:
        for wait in waiter.waits if ns > 0 else ():
            self._waits[wait] += ns // len(waiter.waits)


def _end_ns(span: spans.Span) -> int | None:
    return None if span.seconds is None else int((span.began + span.seconds) * 1e9)
