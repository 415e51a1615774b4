"""A process that spools into a launcher's directory. It names no frame, and writes nothing else."""

from collections.abc import Callable
from typing import NamedTuple

from selfprof._formats.suffixes import SPOOL
from selfprof._host import endings, forks, multiprocess
from selfprof._launch.orders import report_failure
from selfprof._profiler import lifecycle
from selfprof._support.errors import Error
from selfprof._support.options import Options
from selfprof._support.system import os, time

FINAL_CLOCK = ".clock"  # of an empty file named PID-NANOSECONDS, since shutting down takes time


class SpoolName(NamedTuple):
    """A spool covers the time from its start. Its name tells what the process had used by then."""

    pid: int
    hooked_ns: int  # the process's CPU clock when selfprof was first called
    started_ns: int  # and when sampling began

    def __str__(self) -> str:
        """Pids are used again, and an exec keeps its pid."""
        return f"{self.pid}-{self.hooked_ns}-{self.started_ns}-{os.urandom(4).hex()}"

    @classmethod
    def parse(cls, name: str) -> "SpoolName":
        return cls(*map(int, name.split("-")[:3]))


class Member:
    """Once it has joined, its forked children join too, until it leaves.

    `may_join` is asked in each process first.
    """

    def __init__(
        self, directory: str, options: Options, may_join: Callable[[], bool] | None = None
    ) -> None:
        self._directory = directory
        self._options = options._replace(children=False, max_bytes=None, dwarf=False)
        self._may_join = may_join or (lambda: os.path.isdir(directory))
        self._has_left = False
        forks.call_in_child(self.try_to_join)
        endings.watch(lambda _: self._finish(), self.try_to_join)
        endings.leave_final_clock(f"{directory.replace('%', '%%')}/%d-%d{FINAL_CLOCK}")
        multiprocess.also_save(self._save)

    def join(self, hooked_ns: int | None = None) -> None:
        if self._has_left or lifecycle.find(self) or not self._may_join():
            return
        now_ns = time.process_time_ns()
        name = SpoolName(os.getpid(), now_ns if hooked_ns is None else hooked_ns, now_ns)
        path = os.path.join(self._directory, f"{name}{SPOOL}")
        lifecycle.begin(self, self._options._replace(output=path))

    def try_to_join(self, hooked_ns: int | None = None) -> None:
        try:
            self.join(hooked_ns)
        except (Error, OSError) as error:
            report_failure(self._directory, error)

    def leave(self) -> None:
        self._has_left = True
        self._finish()

    def _finish(self) -> None:
        lifecycle.end(self)

    def _save(self) -> None:
        if session := lifecycle.find(self):
            session.save()
