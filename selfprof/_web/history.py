"""The last minutes of every worker, as spools. Only the worker that is asked gives frames names.

The store appends to them. Python ticks once a second, to label the requests that are under way and
to begin and drop files.

TAG-PID-START.spool   a minute of one worker, from START in Unix nanoseconds; TAG is of the token
TAG-PID.live          there while that worker records; its time is that of its last tick
trimmed               its time is that of the newest samples that were dropped to save space
"""

import fcntl
import time as host_time  # under gevent, its sleep lets other greenlets run
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from typing import NamedTuple

from selfprof._formats.pprof import writer
from selfprof._formats.spool.decoder import Block
from selfprof._formats.spool.reader import blocks_so_far
from selfprof._formats.spool.slicing import MAX_SPAN_NS
from selfprof._formats.spool.totals import HeapView, add_up
from selfprof._host import forks
from selfprof._model import operations
from selfprof._model.memory import SAMPLE_BYTES, SPACE
from selfprof._model.profile import CPU, MEMORY_TYPES, SAMPLES, ProfileData, ValueType
from selfprof._outputs import series
from selfprof._record import sampler
from selfprof._record.subscriptions import Stream
from selfprof._reports import html
from selfprof._support.errors import Error
from selfprof._support.options import DIRECTORY_BYTES, Options
from selfprof._support.pacing import breathe, pace_this_thread
from selfprof._support.system import os, thread, time
from selfprof._support.text import valid_text
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web import servers
from selfprof._web.failures import attempt
from selfprof._web.limits import MAX_SECONDS, Busy
from selfprof._web.private import PrivateDirectory, is_alive

_TICK_SECONDS = 1.0
_FILE_NS = 60 * 10**9
_FILES_IN_CAP = 32  # a file ends early once it has grown by this fraction of max_bytes
_MAX_FILES = 2000
_KEPT_SECONDS = MAX_SECONDS + 10
_PATIENCE_SECONDS = 1.5 * _TICK_SECONDS
_READING_SECONDS = 8  # gunicorn kills a worker that takes 30 over a request
_BREATH_SECONDS = 0.0001
_ALLOCATED_BYTES = 2 << 20  # of the table of all its allocations, with which each file begins
_TRIMMED = "trimmed"

_histories: dict[str | None, "History"] = {}  # by token: two middlewares must not record it twice
forks.call_in_child(_histories.clear)
_is_reader = ContextVar("selfprof.is_reader", default=False)


class _File(NamedTuple):
    end_ns: int
    name: str
    worker: str  # TAG-PID
    start_ns: int
    size: int


def join(options: Options) -> "History":
    """Each call needs a `leave`."""
    history = _histories.get(options.token) or _histories.setdefault(
        options.token, History(options)
    )
    history.users += 1
    return history


class History(sampler.Client):
    def __init__(self, options: Options) -> None:
        self.options, self._symbolizer = options, Symbolizer(options)
        self.users = 0
        self._max_bytes = options.max_bytes or DIRECTORY_BYTES
        self._directory = PrivateDirectory()
        self._tag = sha256(os.fsencode(options.token or "")).hexdigest()[:8]
        self._worker = f"{self._tag}-{os.getpid()}"
        self._stream = Stream(
            options._replace(output=None), "the history", earlier_bytes=_ALLOCATED_BYTES
        )
        self.subscriptions = [self._stream]
        self._name: str | None = None  # of the present file
        self._start_ns = time.time_ns()
        self._first_bytes = self._failures = 0
        self._has_swept = False
        self._due = time.monotonic() + _TICK_SECONDS
        self._ticking = thread.RLock()
        self._sampler = sampler.current()
        self._sampler.subscribe(self)
        attempt("history", self._tick)

    def due(self) -> float:
        return self._due

    def export(self) -> None:
        self._due = time.monotonic() + _TICK_SECONDS
        with self._ticking:
            if self.users:
                attempt("history", self._tick)

    def _tick(self) -> None:
        with self._directory.opened() as directory:
            if not (self._name and self._goes_on(directory, self._name)):
                name = None  # if it fails
                try:
                    name = self._begin_file(directory)
                finally:
                    self._name = name
            _touch(directory, f"{self._worker}.live", time.time_ns())

    def _goes_on(self, directory: int, name: str) -> bool:
        written, failures = self._stream.health()
        if failures > self._failures or not os.access(name, os.F_OK, dir_fd=directory):
            return False
        # What the first second describes, every file must describe.
        self._first_bytes = self._first_bytes or written
        has_time = 0 <= time.time_ns() - self._start_ns < _FILE_NS
        return has_time and written - self._first_bytes < self._max_bytes // _FILES_IN_CAP

    def _begin_file(self, directory: int) -> str:
        self._start_ns, self._first_bytes = time.time_ns(), 0
        self._failures = self._stream.health()[1]
        self._trim(directory)
        name = f"{self._worker}-{self._start_ns}.spool"
        self._stream.attach(_open(directory, name))
        if not self._has_swept:
            self._has_swept = True
            self._directory.remove_abandoned(2 * _KEPT_SECONDS)
        return name

    def _trim(self, directory: int) -> None:
        _live_workers(directory)
        old_ns, kept, dropped_ns = time.time_ns() - _KEPT_SECONDS * 10**9, 0, 0
        for number, file in enumerate(sorted(_files(directory), reverse=True), 1):
            kept += file.size
            if file.end_ns < old_ns or kept > self._max_bytes or number >= _MAX_FILES:
                dropped_ns = max(dropped_ns, file.end_ns)
                with suppress(FileNotFoundError):
                    os.unlink(file.name, dir_fd=directory)
        if dropped_ns > max(old_ns, _time_ns(directory, _TRIMMED)):
            _touch(directory, _TRIMMED, dropped_ns)

    def leave(self) -> None:
        with self._ticking:
            self.users -= 1
        if self.users:
            return
        _histories.pop(self.options.token, None)
        self._sampler.unsubscribe(self)
        self._stream.forget()
        with suppress(Error), self._directory.opened(make=False) as directory:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._worker}.live", dir_fd=directory)
            _remove_if_unused(self._directory, directory)

    def recent(self, seconds: float, *, as_html: bool, is_scrape: bool) -> bytes:
        """Raises Busy while any worker of the server is inside this method."""
        end_ns = time.time_ns()
        start_ns = end_ns - int(seconds * 1e9)
        self._sampler.flush()
        self.export()
        with self._directory.opened() as directory, _exclusive(directory), _paced():
            files, notices = self._await_workers(directory, start_ns, end_ns)
            data = operations.merge(self._parts(files, start_ns, end_ns, as_html, notices))
            if _time_ns(directory, _TRIMMED) > start_ns:
                notices.append("some earlier samples were dropped to stay under max_bytes")
            start_ns = min(max(start_ns, data.start_ns), end_ns)
            data = data._replace(
                start_ns=start_ns, duration_ns=end_ns - start_ns, notices=(*data.notices, *notices)
            )
            if is_scrape:
                return series.scraped(data, self.options.labels)
            return html.encode(data, source=False) if as_html else writer.encode(data)

    def heap(
        self, seconds: float | None, shown: ValueType, *, as_html: bool, is_scrape: bool
    ) -> bytes:
        """Of the workers that are running. With `seconds`, the change in that time. May be Busy."""
        end_ns = time.time_ns()
        start_ns = end_ns - int(seconds * 1e9) if seconds else 0
        self._sampler.flush()
        self.export()
        with self._directory.opened() as directory, _exclusive(directory), _paced():
            files, notices = self._await_workers(directory, start_ns, end_ns)
            workers = [
                [it for it in files if it.worker == worker] for worker in _live_workers(directory)
            ]
            parts = self._heaps(list(filter(None, workers)), start_ns, as_html, notices)
            data = operations.merge(parts)
            data = operations.keep_types(data, (*(it for it in MEMORY_TYPES if it != shown), shown))
            data = data._replace(
                period_type=SPACE,
                period=SAMPLE_BYTES,
                duration_ns=data.covered_ns,
                system_ns=0,
                notices=(*data.notices, *notices),
            )
            if is_scrape:
                return series.scraped_heap(data, self.options.labels)
            return html.encode(data, source=False) if as_html else writer.encode(data)

    def _heaps(
        self, workers: list[list[_File]], start_ns: int, with_levels: bool, notices: list[str]
    ) -> Iterator[ProfileData]:
        """Each worker's files come newest first. Every file begins with all that is live."""
        view: HeapView = "change" if start_ns else "since start"
        found, deadline = False, time.monotonic() + _READING_SECONDS
        for number, files in enumerate(workers):
            if found and time.monotonic() > deadline:
                left = f"{len(workers) - number} of {len(workers)} workers are left out"
                notices.append(f"{left}, as reading took too long")
                break
            wanted = files if start_ns or with_levels else files[:2]
            blocks = self._blocks(wanted[::-1], start_ns, notices)
            for recording in add_up(blocks, heap=view, levels=with_levels):
                if set(MEMORY_TYPES) <= set(recording.window.value_types):
                    found = True
                    yield self._symbolizer.symbolize(recording)
        if not found:
            yield ProfileData(MEMORY_TYPES, [], [])

    def _blocks(self, files: list[_File], start_ns: int, notices: list[str]) -> Iterator[Block]:
        for file in files:
            try:
                yield from blocks_so_far(
                    os.path.join(self._directory.path, file.name), start_ns, 1 << 80
                )
            except Error as error:
                _note_missing(error, notices)

    def _await_workers(
        self, directory: int, start_ns: int, end_ns: int
    ) -> tuple[list[_File], list[str]]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            late = {it for it in _live_workers(directory) if it.startswith(self._tag)}
            late = {
                it for it in late - {self._worker} if _time_ns(directory, f"{it}.live") < end_ns
            }
            if not late or time.monotonic() > deadline:
                break
            host_time.sleep(0.05)
        files = [it for it in _files(directory) if it.worker.startswith(self._tag)]
        late -= {it.worker for it in files if it.end_ns > end_ns}  # it appends without the GIL
        if self._name is None:
            late.add(self._worker)
        pids = ", ".join(sorted(it.partition("-")[2] for it in late))
        notices = [f"the latest samples of these workers are missing: {pids}"] if late else []
        if self.options.mode == "wall":  # a wait under way may be written to the next file
            end_ns += MAX_SPAN_NS
        wanted = [it for it in files if it.end_ns >= start_ns and it.start_ns < end_ns]
        return sorted(wanted, key=lambda it: -it.start_ns), notices

    def _parts(
        self, files: list[_File], start_ns: int, end_ns: int, timed: bool, notices: list[str]
    ) -> Iterator[ProfileData]:
        found, deadline = False, time.monotonic() + _READING_SECONDS
        for number, file in enumerate(files):
            if found and time.monotonic() > deadline:
                left = f"the oldest {len(files) - number} of {len(files)} parts are left out"
                notices.append(f"{left}, as reading took too long: ask for fewer seconds")
                break
            path = os.path.join(self._directory.path, file.name)
            try:
                blocks = blocks_so_far(path, start_ns, end_ns)
                recordings = list(add_up(blocks, timed=timed, levels=timed))
            except Error as error:
                _note_missing(error, notices)
                continue
            found |= bool(recordings)
            yield from map(self._symbolizer.symbolize, recordings)
        if not found:
            yield ProfileData((SAMPLES, CPU), [], [], start_ns=end_ns)


def _note_missing(error: Error, notices: list[str]) -> None:
    was_trimmed = isinstance(error.__cause__, FileNotFoundError)
    if len(notices) < 4 and not was_trimmed:
        notices.append(valid_text(f"some samples are missing: {error}"))


@contextmanager
def _exclusive(directory: int) -> Iterator[None]:
    try:
        fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Busy from None
    try:
        yield
    finally:
        fcntl.flock(directory, fcntl.LOCK_UN)  # a child may have a copy of the descriptor


@contextmanager
def _paced() -> Iterator[None]:
    """Under gevent, sleeping lets other greenlets run. They share its thread, but not this."""
    token = _is_reader.set(True)
    pace_this_thread(lambda: host_time.sleep(_BREATH_SECONDS) if _is_reader.get() else None)
    try:
        yield
    finally:
        _is_reader.reset(token)
        pace_this_thread(None)


def remove_if_unused() -> None:
    with suppress(Error):
        private = PrivateDirectory()
        with private.opened(make=False) as directory:
            _remove_if_unused(private, directory)


def _remove_if_unused(private: PrivateDirectory, directory: int) -> None:
    """The last worker to end takes the directory along, unless another is about to follow it."""
    if not _live_workers(directory) and not servers.is_being_replaced():
        private.remove()


def _open(directory: int, name: str) -> int:
    return os.open(
        name, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=directory
    )


def _touch(directory: int, name: str, time_ns: int) -> None:
    descriptor = _open(directory, name)
    try:
        os.utime(descriptor, ns=(time_ns, time_ns))
    finally:
        os.close(descriptor)


def _files(directory: int) -> Iterator[_File]:
    for name in os.listdir(directory):
        breathe()
        if name.endswith(".spool"):
            worker, _, start = name.removesuffix(".spool").rpartition("-")
            with suppress(FileNotFoundError, ValueError):
                status = os.stat(name, dir_fd=directory)
                yield _File(status.st_mtime_ns, name, worker, int(start), status.st_size)


def _live_workers(directory: int) -> list[str]:
    """It removes the marks of those that were killed."""
    live = []
    for name in os.listdir(directory):
        if name.endswith(".live"):
            worker = name.removesuffix(".live")
            with suppress(FileNotFoundError, ValueError):
                if is_alive(int(worker.partition("-")[2])):
                    live.append(worker)
                else:
                    os.unlink(name, dir_fd=directory)
    return live


def _time_ns(directory: int, name: str) -> int:
    try:
        return os.stat(name, dir_fd=directory).st_mtime_ns
    except FileNotFoundError:
        return 0
