"""Keeps the samples of each request that is under way, in case it turns out to be slow."""

import re
from collections import deque
from collections.abc import Callable
from time import monotonic, time_ns

from selfprof._model.recording import RawSample, Recording, Window
from selfprof._outputs.directory import Directory
from selfprof._outputs.output import Symbolize, anchored
from selfprof._profiler.accumulator import Accumulator
from selfprof._record import spans
from selfprof._support.options import Options
from selfprof._support.pacing import breathe
from selfprof._web.request import Request

DEFAULT_DIRECTORY = "selfprof-slow"
BURST, PER_SECOND = 30, 1  # profiles of one process
_MAX_UNDER_WAY = 500
_BYTES_A_REQUEST = 256 << 10
_GRACE_SECONDS = 0.1  # a wait is reported a moment after it has ended


class SlowRequests:
    def __init__(
        self, options: Options, symbolize: Symbolize, report: Callable[[str, str], None]
    ) -> None:
        self._options, self._symbolize, self._report = options, symbolize, report
        self._threshold = options.slow_requests or 0.0
        path = anchored(options.slow_requests_dir or DEFAULT_DIRECTORY)
        self._directory = Directory(path, options.max_bytes)
        self._samples: dict[Request, Accumulator] = {}
        self._ended: deque[Request] = deque()  # slow, and waiting for their last samples
        self._ready: deque[tuple[Request, Recording]] = deque()
        self._allowance, self._allowance_at = float(BURST), monotonic()
        self._skipped = 0
        self._crowded_at = -1.0

    def on_end(self, request: Request) -> None:
        """On the request's own thread."""
        if (request.seconds or 0) >= self._threshold:
            now = monotonic()
            allowance = min(self._allowance + (now - self._allowance_at) * PER_SECOND, BURST)
            self._allowance, self._allowance_at = allowance - (allowance >= 1), now
            if allowance >= 1 and len(self._ended) < 2 * BURST:
                self._ended.append(request)
            else:
                self._skipped += 1

    def receive(self, recording: Recording, *, last: bool) -> None:
        window, frames, samples = recording
        window = window._replace(system_ns=0, total=0)
        by_span: dict[int, list[RawSample]] = {}
        for sample in samples:
            breathe()
            if sample.span:
                by_span.setdefault(sample.span, []).append(sample)
        for span_id, its_samples in by_span.items():
            request = spans.find(span_id)
            if isinstance(request, Request) and (samples_so_far := self._room_for(request)):
                samples_so_far.add(Recording(window, frames, its_samples))
        before = monotonic() - (0 if last else _GRACE_SECONDS)
        while self._ended and (last or _end_of(self._ended[0]) <= before):
            self._finish(self._ended.popleft(), window)
        for request in self._samples.keys() - self._ended.copy():
            if request.seconds is not None and _end_of(request) < before:
                del self._samples[request]

    def _room_for(self, request: Request) -> Accumulator | None:
        if request not in self._samples:
            if request.seconds is not None and request.seconds < self._threshold:
                return None
            if len(self._samples) >= _MAX_UNDER_WAY and request not in self._ended.copy():
                self._crowded_at = monotonic()
                return None
            self._samples[request] = Accumulator(self._options, _BYTES_A_REQUEST)
        return self._samples[request]

    def _finish(self, request: Request, window: Window) -> None:
        kept = self._samples.pop(request, None)
        recording = (kept and kept.result()) or Recording(window, [], [])
        labels, seconds = dict(request.labels()), request.seconds or 0
        notices = [f"one request, {_name_of(request)}, which took {seconds:.3f} s"]
        if self._options.mode != "wall":
            notices.append("this shows its CPU time only: mode='wall' shows where it waited")
        if self._crowded_at >= request.began:
            notices.append(f"samples may be missing: over {_MAX_UNDER_WAY} requests were under way")
        window = recording.window._replace(
            mode=self._options.mode,
            start_ns=time_ns() - int((monotonic() - request.began) * 1e9),
            duration_ns=int(seconds * 1e9),
            notices=(*notices, *recording.window.notices),
        )
        # Its first samples may be from before it had a route.
        samples = [
            it._replace(labels=tuple(sorted((labels | dict(it.labels)).items())))
            for it in recording.samples
        ]
        if len(self._ready) < 2 * BURST:
            self._ready.append((request, Recording(window, recording.frames, samples)))
        else:
            self._skipped += 1

    def has_work(self) -> bool:
        return bool(self._ready)

    def write(self) -> None:
        if skipped := self._skipped:
            self._skipped -= skipped
            limit = f"a process keeps {BURST} at once, and then {PER_SECOND} a second"
            self._report("slow requests skipped", f"{skipped} were not kept, as {limit}")
        while self._ready:
            request, recording = self._ready.popleft()
            data = self._symbolize(recording)
            words = re.findall(r"[A-Za-z0-9_]+", _name_of(request))
            remark = f"-{data.duration_ns // 10**6}ms-{'-'.join(words)[:80]}"
            self._directory.deliver(data, remark)


def _name_of(request: Request) -> str:
    return " ".join(str(value) for _, value in request.labels())


def _end_of(request: Request) -> float:
    return request.began + (request.seconds or 0)
