"""Records the last minutes of every worker as spools, and makes profiles of them on request.

The store appends to the spools, which history_files.py describes. Python ticks once a second, to
label the requests that are under way and to begin and drop files. Only the worker that is asked for
a profile gives frames their names.
"""

import fcntl
import time as host_time  # under gevent, its sleep lets other greenlets run
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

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
from selfprof._support.pacing import pace_this_thread
from selfprof._support.system import os, thread, time
from selfprof._support.text import valid_text
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web import history_files, servers
from selfprof._web.failures import attempt
from selfprof._web.history_files import File
from selfprof._web.limits import MAX_SECONDS, Busy
from selfprof._web.private import PrivateDirectory

_TICK_SECONDS = 1.0
_FILE_NS = 60 * 10**9
_FILES_IN_CAP = 32  # a file ends early once it has grown by this fraction of max_bytes
_KEPT_SECONDS = MAX_SECONDS + 10
_PATIENCE_SECONDS = 1.5 * _TICK_SECONDS
_READING_SECONDS = 8  # gunicorn kills a worker that takes 30 over a request
_BREATH_SECONDS = 0.0001
_ALLOCATED_BYTES = 2 << 20  # of the table of all its allocations, with which each file begins

_histories: dict[str | None, "History"] = {}  # by token: two middlewares must not record it twice
forks.call_in_child(_histories.clear)
_is_reader = ContextVar("selfprof.is_reader", default=False)


def join(options: Options) -> "History":
    """Get this process's history for the token. Each call needs a `leave`."""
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
        self._tag = history_files.tag_of(options.token)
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
            history_files.mark_live(directory, self._worker, time.time_ns())

    def _goes_on(self, directory: int, name: str) -> bool:
        written, failures = self._stream.health()
        if failures > self._failures or not os.access(name, os.F_OK, dir_fd=directory):
            return False
        # Every file repeats the descriptions of its first second, so those are not growth.
        self._first_bytes = self._first_bytes or written
        has_time = 0 <= time.time_ns() - self._start_ns < _FILE_NS
        return has_time and written - self._first_bytes < self._max_bytes // _FILES_IN_CAP

    def _begin_file(self, directory: int) -> str:
        self._start_ns, self._first_bytes = time.time_ns(), 0
        self._failures = self._stream.health()[1]
        history_files.trim(directory, time.time_ns() - _KEPT_SECONDS * 10**9, self._max_bytes)
        name = history_files.spool_name(self._worker, self._start_ns)
        self._stream.attach(history_files.open_to_append(directory, name))
        if not self._has_swept:
            self._has_swept = True
            self._directory.remove_abandoned(2 * _KEPT_SECONDS)
        return name

    def leave(self) -> None:
        with self._ticking:
            self.users -= 1
        if self.users:
            return
        _histories.pop(self.options.token, None)
        self._sampler.unsubscribe(self)
        self._stream.forget()
        with suppress(Error), self._directory.opened(make=False) as directory:
            history_files.unmark_live(directory, self._worker)
            _remove_if_unused(self._directory, directory)

    def recent(self, seconds: float, *, as_html: bool, is_scrape: bool) -> bytes:
        """Encode a profile of the last seconds of all workers.

        It raises Busy while any worker of the server is making a profile.
        """
        end_ns = time.time_ns()
        start_ns = end_ns - int(seconds * 1e9)
        self._sampler.flush()
        self.export()
        with self._directory.opened() as directory, _exclusive(directory), _paced():
            files, notices = self._await_workers(directory, start_ns, end_ns)
            data = operations.merge(self._parts(files, start_ns, end_ns, as_html, notices))
            if history_files.trimmed_until_ns(directory) > start_ns:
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
        """Encode the heap of the running workers, or with `seconds` its change in that time.

        It raises Busy while any worker of the server is making a profile.
        """
        end_ns = time.time_ns()
        start_ns = end_ns - int(seconds * 1e9) if seconds else 0
        self._sampler.flush()
        self.export()
        with self._directory.opened() as directory, _exclusive(directory), _paced():
            files, notices = self._await_workers(directory, start_ns, end_ns)
            workers = [
                [it for it in files if it.worker == worker]
                for worker in history_files.live_workers(directory)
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
        self, workers: list[list[File]], start_ns: int, with_levels: bool, notices: list[str]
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

    def _blocks(self, files: list[File], start_ns: int, notices: list[str]) -> Iterator[Block]:
        for file in files:
            try:
                yield from blocks_so_far(
                    os.path.join(self._directory.path, file.name), start_ns, 1 << 80
                )
            except Error as error:
                _note_missing(error, notices)

    def _await_workers(
        self, directory: int, start_ns: int, end_ns: int
    ) -> tuple[list[File], list[str]]:
        """Wait until every worker has ticked since `end_ns`. Returns the files and some notices."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            others = set(history_files.live_workers(directory)) - {self._worker}
            late = {
                it
                for it in others
                if it.startswith(self._tag) and history_files.last_tick_ns(directory, it) < end_ns
            }
            if not late or time.monotonic() > deadline:
                break
            host_time.sleep(0.05)
        files = [it for it in history_files.spools(directory) if it.worker.startswith(self._tag)]
        late -= {it.worker for it in files if it.end_ns > end_ns}  # it appends without the GIL
        if self._name is None:
            late.add(self._worker)
        pids = ", ".join(sorted(str(history_files.pid_of(it)) for it in late))
        notices = [f"the latest samples of these workers are missing: {pids}"] if late else []
        if self.options.mode == "wall":  # a wait under way may be written to the next file
            end_ns += MAX_SPAN_NS
        wanted = [it for it in files if it.end_ns >= start_ns and it.start_ns < end_ns]
        return sorted(wanted, key=lambda it: -it.start_ns), notices

    def _parts(
        self, files: list[File], start_ns: int, end_ns: int, timed: bool, notices: list[str]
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
    """Make the reader sleep now and then, so that the worker goes on serving.

    Under gevent other greenlets run on the same thread meanwhile, and they must not sleep too.
    """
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
    if not history_files.live_workers(directory) and not servers.is_being_replaced():
        private.remove()
