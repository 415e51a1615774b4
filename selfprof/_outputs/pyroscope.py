"""Pushes profiles to Grafana Pyroscope's /ingest, from a thread that lives while any is waiting."""

import re
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode, urlsplit

from selfprof._formats.pprof import writer
from selfprof._model import label_keys
from selfprof._model.memory import SAMPLE_BYTES, SPACE
from selfprof._model.operations import aggregate, keep_types
from selfprof._model.profile import (
    MEMORY_TYPES,
    PEAK_SPACE,
    SAMPLES,
    WALL,
    IndexedSample,
    ProfileData,
    ValueType,
)
from selfprof._outputs.http import Server
from selfprof._record import guest, sampler
from selfprof._support.errors import Error, OptionError
from selfprof._support.memo import Memo
from selfprof._support.options import Options
from selfprof._support.pacing import breathe, paced
from selfprof._support.system import os, thread, time
from selfprof._support.text import Labels

MAX_WAITING = 32
MAX_WAITING_BYTES = 8 << 20
REQUEST_SECONDS = 10.0
EXIT_SECONDS = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0

# By default, Pyroscope refuses a profile of over 16,000 samples or 4 MiB.
_PART_SAMPLES, _PART_FRAMES = 8000, 500_000

_NOT_IN_SERVICE_NAME = re.compile(r"[^A-Za-z0-9_./-]")
_NOT_IN_KEY = re.compile(r"^(?=\d|$)|^__+|[^A-Za-z0-9_]")
_FITS_IN_NAME = re.compile(r"[^\s,={}]+")
_NUMBER = re.compile(r"\d+")


class _Upload(NamedTuple):
    target: str
    body: bytes


class Pyroscope:
    """`deliver` never waits for the server. What is dropped is counted in `stats()`."""

    def __init__(self, options: Options) -> None:
        try:
            url = urlsplit(options.output or "")
            tls = url.scheme == "https"
            host, port = (url.hostname or "").encode("idna").decode(), url.port
            if not re.fullmatch(r"[\w.:%-]+", host) or url.query or url.fragment:
                raise ValueError
        except ValueError:  # the URL is not shown, since it may hold a password
            raise OptionError("an output URL must be like http://host:4040 or .../path") from None
        if options.service_name and _NOT_IN_SERVICE_NAME.search(options.service_name):
            raise OptionError("service_name may have only letters, digits and _ . / -")
        if options.tenant and not re.fullmatch(r"[!-~]+", options.tenant):
            raise OptionError("tenant may have only ASCII letters, digits and punctuation")
        self._options = options
        self._server = Server(host, port or (443 if tls else 80), tls=tls)
        self._shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        self._path = quote(url.path.rstrip("/").removesuffix("/ingest"), safe="/%:@") + "/ingest"
        self._headers = {"Content-Type": "application/octet-stream", "User-Agent": "selfprof"}
        in_url = url.username and f"{unquote(url.username)}:{unquote(url.password or '')}"
        if auth := options.auth or in_url:
            self._headers["Authorization"] = "Basic " + b64encode(os.fsencode(auth)).decode()
        if options.tenant:
            self._headers["X-Scope-OrgID"] = options.tenant
        # Pyroscope takes profiles with equal labels and times for copies, and keeps one.
        self._session_id = os.urandom(8).hex()

        self._waiting: deque[_Upload] = deque()
        self._sending = thread.RLock()
        self._has_thread = False
        self._counting = thread.RLock()
        self._pause = self._not_before = 0.0
        self._failure = "it did not answer in time"
        self._closed = False

    def deliver(self, data: ProfileData) -> None:
        for kind in _kinds(data):
            for part in _parts(kind):
                upload = _Upload(self._target(part), writer.encode(part))
                self._waiting.append(upload)
        with self._counting:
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
        if not self._closed and time.monotonic() >= self._not_before:
            self._start_sending()  # whatever came just after our last look

    def _send_all(self, deadline: Callable[[], float], lookup: bool) -> None:
        """Until the first failure that may pass."""
        while not self._closed:
            try:
                upload = self._waiting[0]
            except IndexError:
                return
            try:
                status, text = self._server.post(
                    upload.target, self._headers, upload.body, deadline(), lookup=lookup
                )
                failure = f"status {status} {text!r}"
            except Exception as error:
                status, failure = 0, str(error) or type(error).__name__
            if status in (0, 408, 429) or status >= 500:
                self._failure = failure
                self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
                self._not_before = time.monotonic() + self._pause * (1 - os.urandom(1)[0] / 1024)
                self._report(f"cannot send profiles to {self._shown}: {failure}")
                return
            self._pause = self._not_before = 0.0
            with self._counting:
                if self._waiting and self._waiting[0] is upload:
                    self._waiting.popleft()
            if status >= 300:
                self._report(f"{self._shown} refused a profile: {failure}")

    def _waiting_bytes(self) -> int:
        return sum(len(upload.body) for upload in self._waiting)

    def _report(self, message: str) -> None:
        if not self._closed:
            sampler.current().count_failure(message, f"output {self._options.output}")

    def _target(self, data: ProfileData) -> str:
        """Every sample has the process's labels anyway. Those that can are put in the name too."""
        label_sets = {sample.labels for sample in data.samples}
        pairs = [
            f"{key}={value}"
            for key, value in _series_labels(self._options.labels)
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


def _series_labels(labels: Labels) -> Labels:
    """Pyroscope makes a series of each label set, ignores numbers and refuses odd keys."""
    pairs: dict[str, str | int] = {}
    for key, value in labels:
        if key in (label_keys.THREAD, label_keys.GIL_HOLDER_THREAD):
            value = _NUMBER.sub("N", str(value))
        if value != "" and key not in label_keys.OF_MEMORY:
            pairs[_NOT_IN_KEY.sub("_", key)] = value if key == label_keys.PID else str(value)
    return tuple(sorted(pairs.items()))


def _kinds(data: ProfileData) -> Iterator[ProfileData]:
    """Pyroscope files all of a profile under "wall" if it has that type, so that goes apart.

    So does memory, with the types and the period of Go's, for which its dashboards are made.
    """
    relabel, data = Memo(_series_labels), data._replace(memory=())
    if PEAK_SPACE in data.value_types:
        heap = keep_types(data, tuple(it for it in MEMORY_TYPES if it != PEAK_SPACE))
        relabelled = [it._replace(labels=relabel[it.labels]) for it in paced(heap.samples)]
        yield aggregate(
            heap._replace(samples=relabelled, period_type=SPACE, period=SAMPLE_BYTES, system_ns=0)
        )
    for column, (name, unit) in enumerate(data.value_types):
        if (name, unit) in (SAMPLES, *MEMORY_TYPES):
            continue
        samples = []
        for stack, labels, values, _ in data.samples:
            breathe()
            if values[column] > 0:
                samples.append(IndexedSample(stack, relabel[labels], (values[0], values[column])))
        measured = ValueType(name.replace("-", "_"), unit)
        yield aggregate(
            data._replace(
                value_types=(SAMPLES, measured),
                period_type=measured,
                samples=samples,
                system_ns=0 if measured == WALL else data.system_ns,
            )
        )


def _parts(data: ProfileData) -> Iterator[ProfileData]:
    """A millisecond apart, so that none is taken for a copy."""
    start_ns, first, frames = data.start_ns, 0, 0
    for count, sample in enumerate(data.samples, 1):
        frames += len(sample.stack)
        if count - first >= _PART_SAMPLES or frames >= _PART_FRAMES or count == len(data.samples):
            yield data._replace(samples=data.samples[first:count], start_ns=start_ns)
            start_ns, first, frames = start_ns + 10**6, count, 0
