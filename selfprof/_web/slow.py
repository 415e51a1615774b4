"""Writes a profile of each slow request. The store keeps the totals of those under way.

A request that hangs gets one too, which is replaced whenever its age has doubled, and at its end.
"""

import math
import re
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from selfprof._formats.spool.decoder import decode_totals
from selfprof._outputs.directory import Directory
from selfprof._outputs.paths import anchored
from selfprof._profiler.dumping import Snapshot, assemble
from selfprof._record import labels, sampler, snapshots, spans
from selfprof._record.guest import let_go
from selfprof._record.subscriptions import TotalsByRequest
from selfprof._support.options import Options
from selfprof._support.pacing import paced
from selfprof._support.system import os, thread, time
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web.failures import attempt, report
from selfprof._web.request import Request

DEFAULT_DIRECTORY = "selfprof-slow"
# Each process saves at most one slow request a second, after a burst of 30. Requests that hang have
# an allowance of the same size.
BURST, PER_SECOND = 30, 1
_HANGS_AFTER = 2.0  # seconds, unless the threshold is higher
_BYTES_A_REQUEST = 256 << 10
_GRACE_SECONDS = 0.1  # a wait is seen a moment after it has ended
_WORD = re.compile(r"[A-Za-z0-9_]+")


class _Allowance:
    def __init__(self) -> None:
        self._left, self._at = float(BURST), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        left = min(self._left + (now - self._at) * PER_SECOND, BURST)
        self._left, self._at = left - (left >= 1), now
        return left >= 1


class _Unfinished(NamedTuple):
    path: str | None
    seconds: float  # the request's age when that was written


class SlowRequests(sampler.Client):
    def __init__(self, options: Options) -> None:
        self.options = options
        self._threshold = options.slow_requests or 0.0
        self._hangs_after = max(self._threshold, _HANGS_AFTER)
        path = anchored(options.slow_requests_dir or DEFAULT_DIRECTORY)
        self._directory = Directory(path, options.max_bytes)
        self._symbolizer = Symbolizer(options)
        self._totals = TotalsByRequest(options, _BYTES_A_REQUEST)
        self.subscriptions = [self._totals]
        self._ended: deque[Request] = deque()  # slow, and not yet written
        self._unfinished: dict[int, _Unfinished] = {}
        self._allowance, self._allowance_of_hung = _Allowance(), _Allowance()
        self._next_search = 0.0  # for requests that hang
        self._skipped = 0
        self._writing = thread.RLock()  # two writers would each make room for one file alone
        self._sampler = sampler.current()
        self._sampler.subscribe(self)

    def keeps(self, request: Request) -> bool:
        """Whether it will write the profile of this request, which has just ended."""
        if not request.may_be_slow or (request.seconds or 0) < self._threshold:
            return False
        is_allowed = self._allowance.take() or request.id in self._unfinished
        if not is_allowed or len(self._ended) >= 2 * BURST:
            self._skipped += 1
            return False
        self._ended.append(request)
        self._sampler.reschedule()
        return True

    def due(self) -> float:
        """With no request under way, it is due when one that began now would count as hanging."""
        search = self._next_search if spans.under_way else time.monotonic() + self._hangs_after
        return min(self._next_ended(), search)

    def _next_ended(self) -> float:
        first = next(iter(self._ended.copy()), None)
        return first.began + (first.seconds or 0) + _GRACE_SECONDS if first else math.inf

    def export(self) -> None:
        with self._writing:
            self._write_until(time.monotonic())
            if time.monotonic() >= self._next_search:
                self._next_search = time.monotonic() + self._hangs_after
                attempt("slow requests", self._write_hung)

    def finish(self) -> None:
        self._sampler.unsubscribe(self)
        with self._writing:
            self._write_until(time.monotonic() + _GRACE_SECONDS)
            self._totals.forget()
            self._next_search = math.inf

    def _write_until(self, moment: float) -> None:
        if skipped := self._skipped:
            self._skipped -= skipped
            limit = f"a process keeps {BURST} at once, and then {PER_SECOND} a second"
            report("slow requests skipped", f"{skipped} were not kept, as {limit}")
        while self._next_ended() <= moment:
            attempt("slow requests", self._write_next)

    def _write_next(self) -> None:
        request = self._ended.popleft()
        name, seconds = " ".join(request.labels().values()), request.seconds or 0
        totals = self._totals.take(request.id, forget=True)
        notice = f"one request, {name}, which took {seconds:.3f} s"
        self._write(request, totals, name, seconds, [notice])

    def _write_hung(self) -> None:
        under_way = spans.under_way.copy()
        wanted = {*under_way, *(it.id for it in self._ended.copy())}
        self._unfinished = {key: it for key, it in self._unfinished.items() if key in wanted}
        now, hung = time.monotonic(), []
        for it in paced(list(under_way.values())):
            if isinstance(it, Request) and it.may_be_slow and it.seconds is None:
                last = self._unfinished.get(it.id)
                due = it.began + (2 * last.seconds if last else self._hangs_after)
                if due <= now and self._allowance_of_hung.take():
                    hung.append(it)
                else:
                    self._next_search = min(self._next_search, max(due, now + 1 / PER_SECOND))
        places = self._places() if hung else {}
        for request in hung:
            self._write_unfinished(request, places.get(request.id, []))

    def _places(self) -> dict[int, list[str]]:
        """Describe where each request is now. In CPU mode, nothing else shows where one waits."""
        places: dict[int, list[str]] = {}
        if segment := snapshots.take_threads():
            dump = assemble(Snapshot(segment), snapshots.take_tasks(), self._symbolizer)
            for it in dump.activities:
                frames = [frame for frame in it.frames if frame.kind == "python"]
                if it.request and frames:
                    stack = " < ".join(f"{frame.name}:{frame.line}" for frame in frames[:8])
                    notice = f"its {it.kind} {it.name} was {it.state} in {stack}"
                    places.setdefault(it.request, []).append(notice)
        return places

    def _write_unfinished(self, request: Request, places: list[str]) -> None:
        held = [request.source]  # it may end meanwhile
        name = " ".join(map(str, labels.decode(request.marshalled_labels()).values()))
        let_go(held)
        seconds = time.monotonic() - request.began
        notice = (
            f"one request, {name or 'with no route yet'}, still under way after {seconds:.3f} s"
        )
        last = self._unfinished.get(request.id)
        self._unfinished[request.id] = _Unfinished(last.path if last else None, seconds)
        totals = self._totals.take(request.id, forget=False)
        if request.seconds is None:
            path = self._write(
                request, totals, f"{name[:60]} unfinished", seconds, [notice, *places[:4]]
            )
            self._unfinished[request.id] = _Unfinished(path, seconds)

    def _write(
        self, request: Request, totals: bytes, name: str, seconds: float, notices: list[str]
    ) -> str:
        data = self._symbolizer.symbolize(decode_totals(totals))
        if self.options.mode != "wall":
            notices.append("this shows its CPU time only: mode='wall' shows where it waited")
        data = data._replace(
            start_ns=time.time_ns() - int((time.monotonic() - request.began) * 1e9),
            duration_ns=int(seconds * 1e9),
            notices=(*notices, *data.notices),
        )
        words = "-".join(_WORD.findall(name))[:80]
        path = self._directory.write(data, f"-{data.duration_ns // 10**6}ms-{words}")
        if (earlier := self._unfinished.get(request.id)) and earlier.path:
            with suppress(OSError):
                os.unlink(earlier.path)
        return path
