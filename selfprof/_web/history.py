"""The last minutes of every worker, as spools. Only the worker that is asked gives frames names.

TAG-PID-START.spool   a minute of one worker, from START in Unix nanoseconds; TAG is of the token
TAG-PID.live          there for as long as that worker records
trimmed               its time is that of the newest samples that were dropped to save space
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from typing import NamedTuple

from selfprof._formats import spool
from selfprof._formats.spool.layout import HEADER
from selfprof._model import operations
from selfprof._model.profile import CPU, SAMPLES, ProfileData
from selfprof._model.recording import RawFrame, Recording
from selfprof._profiler.balance import RunningBooks
from selfprof._profiler.view import View
from selfprof._support.errors import Error
from selfprof._support.options import Options
from selfprof._support.pacing import breathe, pace_this_thread
from selfprof._support.text import valid_text
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web import servers
from selfprof._web.endpoint import MAX_SECONDS, Busy
from selfprof._web.private import PrivateDirectory, is_alive

_FILE_NS = 60 * 10**9
_FILES_IN_CAP = 32  # a file ends early once it has grown by this fraction of max_bytes
_MAX_FILES = 2000
_KEPT_SECONDS = MAX_SECONDS + 10
_PATIENCE_SECONDS = 1.5  # workers append about once a second
_READING_SECONDS = 8  # gunicorn kills a worker that takes 30 over a request
_BREATH_SECONDS = 0.0001
_TRIMMED = "trimmed"

_recorders: dict[str, "History"] = {}  # by TAG-PID: two middlewares must not record it twice
_is_reader = ContextVar("selfprof.is_reader", default=False)


class _File(NamedTuple):
    end_ns: int
    name: str
    worker: str  # TAG-PID
    start_ns: int
    size: int


class History:
    def __init__(self, options: Options, symbolizer: Symbolizer) -> None:
        self._options, self._symbolizer = options, symbolizer
        self._directory = PrivateDirectory()
        self._tag = sha256(os.fsencode(options.token or "")).hexdigest()[:8]
        self._worker = f"{self._tag}-{os.getpid()}"
        self._books = RunningBooks()
        self._name: str | None = None  # of the present file
        self._start_ns = self._first_size = 0
        self._view, self._writer = View(options), spool.Writer()
        self._has_swept = False

    def begin(self) -> None:
        with self._directory.opened() as directory:
            _append(directory, f"{self._worker}.live", b"")

    def append(self, recording: Recording, last: bool) -> None:
        if _recorders.setdefault(self._worker, self) is not self:
            return
        name, self._name = self._name, None  # after a failure, the file lacks what we assume
        with self._directory.opened() as directory:
            window, content = recording.window, b""
            if not (name and self._goes_on(directory, name, window.start_ns)):
                name, content = f"{self._worker}-{window.start_ns}.spool", HEADER
                self._begin_file(directory, window.start_ns)
            recording = self._view.apply(recording)
            recording = self._books.balance(recording, self._view.process_labels(), last=last)
            size = _append(directory, name, content + self._writer.encode(recording))
        self._name, self._first_size = name, size if content else self._first_size

    def _goes_on(self, directory: int, name: str, now_ns: int) -> bool:
        try:
            grown = os.stat(name, dir_fd=directory).st_size - self._first_size
        except FileNotFoundError:
            return False
        has_time = 0 <= now_ns - self._start_ns < _FILE_NS
        return has_time and grown < self._options.max_bytes // _FILES_IN_CAP

    def _begin_file(self, directory: int, start_ns: int) -> None:
        self._start_ns, self._first_size = start_ns, 0
        self._view, self._writer = View(self._options), spool.Writer(self._name_frame)
        _append(directory, f"{self._worker}.live", b"")
        self._trim(directory)
        if not self._has_swept:
            self._has_swept = True
            self._directory.remove_abandoned(2 * _KEPT_SECONDS)

    def _name_frame(self, frame: RawFrame) -> RawFrame:
        return self._symbolizer.name_volatile(frame, os.getpid())

    def _trim(self, directory: int) -> None:
        _live_workers(directory)
        old_ns, kept, dropped_ns = time.time_ns() - _KEPT_SECONDS * 10**9, 0, 0
        for number, file in enumerate(sorted(_files(directory), reverse=True), 1):
            kept += file.size
            if file.end_ns < old_ns or kept > self._options.max_bytes or number >= _MAX_FILES:
                dropped_ns = max(dropped_ns, file.end_ns)
                with suppress(FileNotFoundError):
                    os.unlink(file.name, dir_fd=directory)
        if dropped_ns > max(old_ns, _trimmed_ns(directory)):
            _append(directory, _TRIMMED, b"")
            os.utime(_TRIMMED, ns=(dropped_ns, dropped_ns), dir_fd=directory)

    def end(self) -> None:
        if _recorders.setdefault(self._worker, self) is self:
            del _recorders[self._worker]
            with self._directory.opened(make=False) as directory:
                with suppress(FileNotFoundError):
                    os.unlink(f"{self._worker}.live", dir_fd=directory)
                _remove_if_unused(self._directory, directory)

    @contextmanager
    def reading(self, start_ns: int, end_ns: int, *, timed: bool) -> Iterator[ProfileData]:
        """Raises Busy while any worker of the server is inside such a block."""
        with self._directory.opened() as directory, _exclusive(directory), _paced():
            files, notices = self._await_workers(directory, start_ns, end_ns)
            data = operations.merge(self._parts(files, start_ns, end_ns, timed, notices))
            if _trimmed_ns(directory) > start_ns:
                notices.append("some earlier samples were dropped to stay under max_bytes")
            start_ns = min(max(start_ns, data.start_ns), end_ns)
            yield data._replace(
                start_ns=start_ns, duration_ns=end_ns - start_ns, notices=(*data.notices, *notices)
            )

    def _await_workers(
        self, directory: int, start_ns: int, end_ns: int
    ) -> tuple[list[_File], list[str]]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            files = [it for it in _files(directory) if it.worker.startswith(self._tag)]
            late = {it for it in _live_workers(directory) if it.startswith(self._tag)}
            late -= {self._worker, *(it.worker for it in files if it.end_ns > end_ns)}
            if not late or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if self._name is None and _recorders.get(self._worker) is self:
            late.add(self._worker)
        pids = ", ".join(sorted(it.partition("-")[2] for it in late))
        notices = [f"the latest samples of these workers are missing: {pids}"] if late else []
        wanted = [it for it in files if it.end_ns >= start_ns and it.start_ns < end_ns]
        return sorted(wanted, key=lambda it: -it.start_ns), notices

    def _parts(
        self, files: list[_File], start_ns: int, end_ns: int, timed: bool, notices: list[str]
    ) -> Iterator[ProfileData]:
        found, deadline = False, time.monotonic() + _READING_SECONDS
        if self._options.mode == "wall":  # a wait has the time of its report, which comes later
            end_ns += 10**9
        for number, file in enumerate(files):
            if found and time.monotonic() > deadline:
                left = f"the oldest {len(files) - number} of {len(files)} parts are left out"
                notices.append(f"{left}, as reading took too long: ask for fewer seconds")
                break
            since, until = (max(it - file.start_ns, 0) / 1e9 for it in (start_ns, end_ns))
            path = os.path.join(self._directory.path, file.name)
            try:
                recordings = list(spool.add_up(path, since, until, timed=timed))
            except Error as error:
                if len(notices) < 4:
                    notices.append(valid_text(f"some samples are missing: {error}"))
                continue
            for recording in recordings:
                # That a spool has no end mark is as it should be.
                others = tuple(it for it in recording.window.notices if "spool" not in it)
                window = recording.window._replace(notices=others)
                if window.duration_ns or recording.samples:
                    found = True
                    yield self._symbolizer.symbolize(recording._replace(window=window))
        if not found:
            yield ProfileData((SAMPLES, CPU), [], [], start_ns=end_ns)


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
    pace_this_thread(lambda: time.sleep(_BREATH_SECONDS) if _is_reader.get() else None)
    try:
        yield
    finally:
        _is_reader.reset(token)


def remove_if_unused() -> None:
    with suppress(Error):
        private = PrivateDirectory()
        with private.opened(make=False) as directory:
            _remove_if_unused(private, directory)


def _remove_if_unused(private: PrivateDirectory, directory: int) -> None:
    """The last worker to end takes the directory along, unless another is about to follow it."""
    if not _live_workers(directory) and not servers.is_being_replaced():
        private.remove()


def _append(directory: int, name: str, content: bytes) -> int:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    with open(os.open(name, flags, 0o600, dir_fd=directory), "ab") as file:
        file.write(content)
        return file.tell()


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


def _trimmed_ns(directory: int) -> int:
    try:
        return os.stat(_TRIMMED, dir_fd=directory).st_mtime_ns
    except FileNotFoundError:
        return 0
