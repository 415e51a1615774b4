"""Pushes profiles to Grafana Pyroscope's /ingest, from a thread that lives while any is waiting."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote, urlencode

from selfprof._model.profile import ProfileData
from selfprof._outputs import addresses, http, series
from selfprof._record import guest, sampler
from selfprof._support.errors import Error, OptionError
from selfprof._support.options import Options
from selfprof._support.pacing import paced
from selfprof._support.system import os, thread, time

MAX_WAITING = 32
MAX_WAITING_BYTES = 8 << 20
REQUEST_SECONDS = 10.0
EXIT_SECONDS = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0

# By default, Pyroscope refuses a profile that began over an hour ago. These two add up to less.
LONGEST_INTERVAL, _LONGEST_WAIT = 900.0, 2400.0
_BYTES_PER_SECOND = 4 << 20  # uncompressed: its default rate limit
_MAX_STRIKES = 3

# Pyroscope answers 429 to a rate limit, and 422 to all else: to an outage as to a bad profile.
_OF_THIS_PROFILE_OR_ALL = (422, 429)
_UNREACHABLE = (0, 408, *range(500, 1000))

_NOT_IN_SERVICE_NAME = re.compile(r"[^A-Za-z0-9_./-]")
_FITS_IN_NAME = re.compile(r"[^\s,={}]+")


class _Upload:
    def __init__(self, target: str, body: bytes) -> None:
        self.target, self.body = target, body
        self.expires = time.monotonic() + _LONGEST_WAIT
        self.last_tried = 0.0
        self.strikes = 0  # times that it failed again just after another had passed


class Pyroscope:
    """`deliver` never waits for the server. What is dropped is counted in `stats()`."""

    def __init__(self, options: Options) -> None:
        try:
            address = addresses.parse(options.output or "")
        except ValueError:  # the URL is not shown, since it may hold a password
            raise OptionError("an output URL must be like http://host:4040 or .../path") from None
        if options.service_name and _NOT_IN_SERVICE_NAME.search(options.service_name):
            raise OptionError("service_name may have only letters, digits and _ . / -")
        if options.tenant and not re.fullmatch(r"[!-~]+", options.tenant):
            raise OptionError("tenant may have only ASCII letters, digits and punctuation")
        self._options = options
        proxy = addresses.proxy_for(address)
        self._server = http.Server(address, proxy)
        self._shown = f"{address} through {proxy}" if proxy else str(address)
        self._path = quote(address.path.removesuffix("/ingest"), safe="/%:@") + "/ingest"
        self._headers = {"Content-Type": "application/octet-stream", "User-Agent": "selfprof"}
        if credentials := os.fsencode(options.auth or "") or address.credentials:
            self._headers["Authorization"] = addresses.basic(credentials)
        if options.tenant:
            self._headers["X-Scope-OrgID"] = options.tenant
        # It tells processes with equal labels apart, on a server that is set to keep sessions.
        self._session_id = os.urandom(8).hex()

        self._waiting: deque[_Upload] = deque()
        self._sending = thread.RLock()
        self._has_thread = False
        self._counting = thread.RLock()
        self._pause = self._not_before = 0.0
        self._failure = "it did not answer in time"
        self._closed = False

    def deliver(self, data: ProfileData) -> None:
        labels = series.Relabeller(self._options.labels, series.PUSHED_NAMES)
        uploads = [
            _Upload(self._target(part, labels), body) for part, body in series.pushed(data, labels)
        ]
        for notice in labels.notices():
            sampler.current().count_failure(notice, "labels of a series")
        with self._counting:
            self._waiting += uploads
            while len(self._waiting) > MAX_WAITING or self._waiting_bytes() > MAX_WAITING_BYTES:
                self._waiting.popleft()
                self._report(f"dropped a profile, as too many wait for {self._shown}")
        if time.monotonic() >= self._not_before:
            self._start_sending()

    def close(self) -> None:
        """One more try, whatever the back-off says."""
        deadline = time.monotonic() + EXIT_SECONDS
        ended = thread.allocate_lock()
        ended.acquire()

        def last_try(lookup: bool = True) -> None:
            try:
                if self._sending.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    try:
                        self._send_all(lambda: deadline, lookup)
                    finally:
                        self._closed = True  # before a sender that waits for the lock can go on
                        self._sending.release()
            finally:
                ended.release()

        try:
            thread.start_new_thread(guest.as_guest, (last_try,))
        except RuntimeError:  # Python 3.12 starts no thread at exit
            last_try(lookup=False)
        in_time = ended.acquire(timeout=max(deadline - time.monotonic(), 0))
        self._closed = True
        if self._waiting or not in_time:
            raise Error(f"the last profiles did not reach {self._shown}: {self._failure}")

    def _start_sending(self) -> None:
        with self._counting, suppress(RuntimeError):  # the next delivery, or `close`, tries again
            if self._waiting and not self._has_thread:
                thread.start_new_thread(guest.as_guest, (self._send_in_background,))
                self._has_thread = True

    def _send_in_background(self) -> None:
        try:
            with self._sending:
                self._send_all(lambda: time.monotonic() + REQUEST_SECONDS, lookup=True)
        finally:
            with self._counting:
                self._has_thread = False
                is_due = not self._closed and time.monotonic() >= self._not_before
                if is_due and not all(it.last_tried for it in self._waiting):
                    self._start_sending()  # whatever came just after our last look

    def _send_all(self, deadline: Callable[[], float], lookup: bool) -> None:
        """One round. New profiles go first, so that one that can never pass holds up no other."""
        began, any_passed, any_failed, refill_seconds = time.monotonic(), False, False, 0.0
        while not self._closed and (upload := self._next(tried_before=began)):
            http.pause(refill_seconds)  # or the second of two large parts would meet the rate limit
            is_retry, upload.last_tried = bool(upload.last_tried), time.monotonic()
            status, failure = self._post(upload, deadline(), lookup)
            refill_seconds = series.uncompressed_size(upload.body) / _BYTES_PER_SECOND
            any_passed |= 200 <= status < 300
            upload.strikes += is_retry and any_passed
            may_pass = status in _OF_THIS_PROFILE_OR_ALL or status in _UNREACHABLE
            if may_pass and upload.strikes < _MAX_STRIKES:
                self._failure, any_failed = failure, True
                self._report(f"cannot send profiles to {self._shown}: {failure}")
                if status in _UNREACHABLE or (is_retry and not any_passed):
                    break
                continue
            with self._counting, suppress(ValueError):  # a full queue may have dropped it
                self._waiting.remove(upload)
            if not 200 <= status < 300:
                self._report(f"{self._shown} refused a profile: {failure}")
        if any_failed and not any_passed:
            self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
            self._not_before = time.monotonic() + self._pause * (1 - os.urandom(1)[0] / 1024)
        else:
            self._pause = self._not_before = 0.0

    def _next(self, tried_before: float) -> _Upload | None:
        """The oldest that is untried, or else the one that was tried longest ago."""
        with self._counting:
            while self._waiting and self._waiting[0].expires < time.monotonic():
                self._waiting.popleft()
                self._report(f"dropped a profile, as it waited too long for {self._shown}")
            due = [it for it in self._waiting if it.last_tried < tried_before]
        return min(due, key=lambda it: it.last_tried, default=None)

    def _post(self, upload: _Upload, deadline: float, lookup: bool) -> tuple[int, str]:
        """The status, or 0 without an answer, and the words for a failure."""
        try:
            status, text = self._server.post(
                upload.target, self._headers, upload.body, deadline, lookup=lookup
            )
        except Exception as error:
            return 0, str(error) or type(error).__name__
        return status, f"status {status} {text!r}"

    def _waiting_bytes(self) -> int:
        return sum(len(upload.body) for upload in self._waiting)

    def _report(self, message: str) -> None:
        if not self._closed:
            sampler.current().count_failure(message, f"output {self._options.output}")

    def _target(self, data: ProfileData, labels: series.Relabeller) -> str:
        """Every sample has the process's labels anyway. Those that can are put in the name too."""
        label_sets = {sample.labels for sample in paced(data.samples)}
        pairs = [
            f"{key}={value}"
            for key, value in labels.of_process
            if _FITS_IN_NAME.fullmatch(str(value)) and all((key, value) in it for it in label_sets)
        ]
        pairs.append(f"__session_id__={self._session_id}")
        command = _NOT_IN_SERVICE_NAME.sub("_", data.command.removesuffix(".py"))
        query = {
            "name": f"{self._options.service_name or command or 'python'}{{{','.join(pairs)}}}",
            "from": data.start_ns // 10**9,
            "until": -(-(data.start_ns + data.duration_ns) // 10**9),
            "format": "pprof",
            "spyName": "selfprof",
        }
        return f"{self._path}?{urlencode(query)}"
