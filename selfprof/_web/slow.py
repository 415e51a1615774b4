"""Writes a profile of each slow request. The store keeps the totals of those under way."""

import math
import re
from collections import deque

from selfprof._formats.spool.decoder import decode_totals
from selfprof._outputs.directory import Directory
from selfprof._outputs.paths import anchored
from selfprof._record import sampler
from selfprof._record.subscriptions import TotalsByRequest
from selfprof._support.options import Options
from selfprof._support.system import time
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web.failures import attempt, report
from selfprof._web.request import Request

DEFAULT_DIRECTORY = "selfprof-slow"
BURST, PER_SECOND = 30, 1  # profiles of one process
_BYTES_A_REQUEST = 256 << 10
_GRACE_SECONDS = 0.1  # a wait is seen a moment after it has ended
_WORD = re.compile(r"[A-Za-z0-9_]+")


class SlowRequests(sampler.Client):
    def __init__(self, options: Options) -> None:
        self.options = options
        self._threshold = options.slow_requests or 0.0
        path = anchored(options.slow_requests_dir or DEFAULT_DIRECTORY)
        self._directory = Directory(path, options.max_bytes)
        self._symbolizer = Symbolizer(options)
        self._totals = TotalsByRequest(options, _BYTES_A_REQUEST)
        self.subscriptions = [self._totals]
        self._ended: deque[Request] = deque()  # slow, and not yet written
        self._allowance, self._allowance_at = float(BURST), time.monotonic()
        self._skipped = 0
        self._sampler = sampler.current()
        self._sampler.subscribe(self)

    def keeps(self, request: Request) -> bool:
        """Whether it will write the profile of this request, which has just ended."""
        if not request.may_be_slow or (request.seconds or 0) < self._threshold:
            return False
        now = time.monotonic()
        allowance = min(self._allowance + (now - self._allowance_at) * PER_SECOND, BURST)
        self._allowance, self._allowance_at = allowance - (allowance >= 1), now
        if allowance < 1 or len(self._ended) >= 2 * BURST:
            self._skipped += 1
            return False
        self._ended.append(request)
        self._sampler.reschedule()
        return True

    def due(self) -> float:
        first = next(iter(self._ended.copy()), None)
        return first.began + (first.seconds or 0) + _GRACE_SECONDS if first else math.inf

    def export(self) -> None:
        self._write_until(time.monotonic())

    def finish(self) -> None:
        self._sampler.unsubscribe(self)
        self._write_until(time.monotonic() + _GRACE_SECONDS)
        self._totals.forget()

    def _write_until(self, moment: float) -> None:
        if skipped := self._skipped:
            self._skipped -= skipped
            limit = f"a process keeps {BURST} at once, and then {PER_SECOND} a second"
            report("slow requests skipped", f"{skipped} were not kept, as {limit}")
        while self.due() <= moment:
            attempt("slow requests", self._write_next)

    def _write_next(self) -> None:
        request = self._ended.popleft()
        data = self._symbolizer.symbolize(decode_totals(self._totals.take(request.id)))
        name, seconds = " ".join(request.labels().values()), request.seconds or 0
        notices = [f"one request, {name}, which took {seconds:.3f} s"]
        if self.options.mode != "wall":
            notices.append("this shows its CPU time only: mode='wall' shows where it waited")
        data = data._replace(
            start_ns=time.time_ns() - int((time.monotonic() - request.began) * 1e9),
            duration_ns=int(seconds * 1e9),
            notices=(*notices, *data.notices),
        )
        words = "-".join(_WORD.findall(name))[:80]
        self._directory.deliver(data, f"-{data.duration_ns // 10**6}ms-{words}")
