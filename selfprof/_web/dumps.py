"""Dumps of a server's workers: how a worker answers, and how another process asks.

These files lie in the private directory. _native/store/answering.h says how the bell works.

PID.bell      whoever wants a dump rings it
PID.threads   the latest snapshot, which the core writes without the GIL
PID.tasks     what Python adds to that, if it can run
"""

import math
import re
import time as host_time  # under gevent, its sleep lets other greenlets run
from contextlib import suppress

from selfprof._host import forks
from selfprof._native._core import lib
from selfprof._profiler.dumping import Snapshot, assemble
from selfprof._record import sampler, snapshots
from selfprof._reports.dump import render
from selfprof._support.errors import Error
from selfprof._support.options import Options
from selfprof._support.system import open, os, thread, time
from selfprof._symbols.symbolizer import Symbolizer
from selfprof._web import history_files
from selfprof._web.failures import attempt
from selfprof._web.private import PrivateDirectory, is_alive

_THREADS_SECONDS = 5.0  # how long a worker may take to answer
_TASKS_SECONDS = 2.0  # and how much longer its Python may take
_POLL_SECONDS = 0.01
_FILE = re.compile(r"(\d+)\.(?:bell|threads|part|tasks|draft)")

_answerers: list["Answerer"] = []  # the first speaks for the process
forks.call_in_child(_answerers.clear)


class Answerer(sampler.Client):
    """Answers the bell for this process. The sampler must be running before one is made."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._directory = PrivateDirectory()
        self._counters = lib.sp_counters()
        self._answered = self._counters.dumps_asked
        self._writing = thread.RLock()
        with self._directory.opened() as directory:
            _remove_files(directory, of_this_process=False)
        path, preamble = os.fsencode(self._directory.path), snapshots.preamble()
        lib.sp_answer_in(path, len(path), preamble, len(preamble))
        _answerers.append(self)
        self._sampler = sampler.current()
        self._sampler.subscribe(self)

    def due(self) -> float:
        return math.inf if self._answered == self._counters.dumps_asked else 0

    def export(self) -> None:
        self._answered = self._counters.dumps_asked
        with self._writing:
            if _answerers[:1] == [self]:
                attempt("dump", self._write_tasks)

    def _write_tasks(self) -> None:
        content, pid = snapshots.take_tasks(), os.getpid()
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with self._directory.opened() as directory:
            with open(os.open(f"{pid}.draft", flags, 0o600, dir_fd=directory), "wb") as file:
                file.write(content)
            os.rename(f"{pid}.draft", f"{pid}.tasks", src_dir_fd=directory, dst_dir_fd=directory)

    def dump_all_workers(self) -> str:
        """Dump this worker, and all others of the server that have the same token."""
        tag = history_files.tag_of(self.options.token)
        with self._directory.opened() as directory:
            pids = sorted({os.getpid(), *history_files.live_pids(directory, tag)})
            return ask(directory, pids, self.options)[0]

    def leave(self) -> None:
        with self._writing:
            _answerers.remove(self)
        self._sampler.unsubscribe(self)
        if not _answerers:
            lib.sp_answer_in(b"", 0, b"", 0)
            with suppress(Error), self._directory.opened(make=False) as directory:
                _remove_files(directory, of_this_process=True)


def _remove_files(directory: int, *, of_this_process: bool) -> None:
    """Remove the files of the workers that were killed, and if asked those of this one."""
    for found in filter(None, map(_FILE.fullmatch, os.listdir(directory))):
        pid = int(found[1])
        if (of_this_process and pid == os.getpid()) or not is_alive(pid):
            with suppress(FileNotFoundError):
                os.unlink(found[0], dir_fd=directory)


def ask(directory: int, pids: list[int], options: Options) -> tuple[str, bool]:
    """The dumps of these workers as text, and whether any of them answered."""
    questions = [_Question(directory, it) for it in pids]
    waiting = questions
    while waiting := [it for it in waiting if it.is_open()]:
        host_time.sleep(_POLL_SECONDS)
    symbolizer = Symbolizer(options)
    text = "\n\n".join(it.text(symbolizer) for it in questions)
    return text, any(it.snapshot for it in questions)


class _Question:
    """Asks one worker for its dump, and takes any answer that is newer than the question.

    It takes no lock, since an asker may get stuck too.
    """

    def __init__(self, directory: int, pid: int) -> None:
        self._directory, self._pid = directory, pid
        self._asked_ns = time.monotonic_ns()
        self._deadline = time.monotonic() + _THREADS_SECONDS
        self._has_rung = False
        self._last: dict[str, bytes] = {}
        self.snapshot: Snapshot | None = None
        self._tasks: bytes | None = None

    def is_open(self) -> bool:
        """Takes the next step, and says whether it is worth waiting for more."""
        is_in_time = time.monotonic() < self._deadline
        with suppress(FileNotFoundError):
            self._has_rung = self._has_rung or self._ring()
            if not self.snapshot and (segment := self._read_if_new("threads")):
                self._consider(segment)
            if self.snapshot and (tasks := self._read_if_new("tasks")):
                self._tasks = tasks if self.snapshot.is_followed_by(tasks) else None
        return not self._tasks and is_in_time and is_alive(self._pid)

    def _ring(self) -> bool:
        bell = os.open(f"{self._pid}.bell", os.O_RDWR | os.O_NOFOLLOW, dir_fd=self._directory)
        try:
            return bool(lib.sp_ring_bell(bell))
        finally:
            os.close(bell)

    def _read_if_new(self, suffix: str) -> bytes:
        name, flags = f"{self._pid}.{suffix}", os.O_RDONLY | os.O_NOFOLLOW
        with open(os.open(name, flags, dir_fd=self._directory), "rb") as file:
            content = file.read()
        last, self._last[suffix] = self._last.get(suffix), content
        return b"" if content == last else content

    def _consider(self, segment: bytes) -> None:
        try:
            snapshot = Snapshot(segment)
        except (ValueError, IndexError) as error:
            raise Error(f"cannot read the dump of process {self._pid}: {error}") from None
        if snapshot.time_ns >= self._asked_ns:
            self.snapshot, self._deadline = snapshot, time.monotonic() + _TASKS_SECONDS

    def text(self, symbolizer: Symbolizer) -> str:
        if self.snapshot:
            return render(assemble(self.snapshot, self._tasks, symbolizer))
        if not is_alive(self._pid):
            return f"Process {self._pid} has ended.\n"
        return (
            f"Process {self._pid} did not answer in {_THREADS_SECONDS:.0f} s. It may be stopped, "
            "as by SIGSTOP or a debugger, or its temporary directory may be full.\n"
        )
