"""Runs a command as if nothing stood between it and its caller, and counts its tree's CPU time.

The command stays in our process group, so the terminal and job control work as they would.
"""

import ctypes
import errno
import os
import resource
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from selfprof._launch import processes
from selfprof._support.errors import Error

_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGALRM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH),
}
_PR_SET_CHILD_SUBREAPER = 36

# Between looks at the tree, which only serve to name the programs that are not sampled.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
_LOOKING_SHARE = 0.01  # of a core, at most
_MAX_SEEN = 100_000

_WITNESS_SECONDS = 0.05  # how much later than we a member of our group may get the same signal
_GRACE_SECONDS = 0.5  # for helpers that end when their parent has


class Outcome(NamedTuple):
    pid: int
    status: int  # negative for a signal
    start_ns: int  # Unix time
    duration_ns: int
    own_cpu_ns: int  # of the command's first process alone; 0 if unknown
    cpu_ns: int  # of the whole tree
    seen: dict[int, tuple[str, int]]  # by pid: the program and its CPU time, at the last look
    survivors: list[processes.Process]

    def programs_besides(self, sampled: set[int]) -> list[str]:
        """The costliest first."""
        sums: Counter[str] = Counter()
        for pid, (program, cpu_ns) in self.seen.items():
            if pid not in sampled:
                sums[program] += cpu_ns
        return [program for program, _ in sums.most_common()]


class _Witness:
    """A process in our group that tells whether a signal was sent to the whole group.

    The command then has it already, and a second Ctrl-C makes many programs skip their cleanup.
    """

    def __init__(self) -> None:
        questions, self._ask = os.pipe()
        self._answers, answer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._ask)
                _set_title("signal witness")  # so that `pkill selfprof` is not taken for a group's
                while number := os.read(questions, 1):
                    os.write(
                        answer, b"y" if signal.sigtimedwait(number, _WITNESS_SECONDS) else b"n"
                    )
            finally:
                os._exit(0)
        os.close(questions)
        os.close(answer)

    def also_got(self, number: int) -> bool:
        with suppress(OSError):
            os.write(self._ask, bytes([number]))
            return os.read(self._answers, 1) == b"y"
        return False

    def dismiss(self) -> int:
        """Returns the CPU time that it used, unless it has been reaped."""
        os.close(self._ask)
        os.close(self._answers)
        with suppress(ChildProcessError):
            usage = os.wait4(self.pid, 0)[2]
            return round((usage.ru_utime + usage.ru_stime) * 1e9)
        return 0


def hold_signals() -> Iterable[int]:
    """From now on signals wait for us, so that none loses the profile. Returns the old mask."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})


class Supervisor:
    def __init__(self, mask: Iterable[int]) -> None:
        """`mask` is what `hold_signals` returned. The command starts with that one."""
        self._mask = mask
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Orphans become our children, so that their CPU time is counted.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self._seen: dict[int, tuple[str, int]] = {}
        self._pid = self._own_cpu_ns = 0
        self._status: int | None = None

    def run(self, command: list[str], environment: dict[str, str]) -> Outcome:
        earlier_ns = processes.descendants_cpu_ns()
        start_ns, began_ns = time.time_ns(), time.monotonic_ns()
        self._pid = self._spawn(command, environment)
        self._look()
        witness = _Witness()
        _set_title("selfprof record")  # so that `pkill -f PROGRAM` finds only the program
        self._wait(witness)
        duration_ns = time.monotonic_ns() - began_ns
        earlier_ns += witness.dismiss()
        self._seen.pop(witness.pid, None)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._reap() and (left := deadline - time.monotonic()) > 0:
            signal.sigtimedwait({signal.SIGCHLD}, left)
        survivors = [it for it in self._look() if not it.has_ended]
        cpu_ns = processes.descendants_cpu_ns() - earlier_ns
        assert self._status is not None
        return Outcome(
            *(self._pid, self._status, start_ns, duration_ns),
            *(self._own_cpu_ns, cpu_ns, self._seen, survivors),
        )

    def _spawn(self, command: list[str], environment: dict[str, str]) -> int:
        restore_mask = partial(signal.pthread_sigmask, signal.SIG_SETMASK, self._mask)
        try:
            child = subprocess.Popen(
                command, env=environment, close_fds=False, preexec_fn=restore_mask
            )
        except OSError as error:
            if error.errno == errno.ENOEXEC:  # a shell runs a script without "#!" itself
                return self._spawn(["/bin/sh", "-c", '"$@"', "sh", *command], environment)
            raise Error(f"cannot run {command[0]}: {error.strerror}") from None
        child.returncode = 0  # it is reaped with the orphans, and Popen must not try to
        return child.pid

    def _wait(self, witness: _Witness) -> None:
        pause, next_look = _FIRST_PAUSE, 0.0
        while self._reap() and self._status is None:
            if time.monotonic() >= next_look:
                began = time.thread_time()
                self._look()
                pause = min(pause * 1.2, _LONGEST_PAUSE)
                cost = time.thread_time() - began if pause == _LONGEST_PAUSE else 0
                next_look = time.monotonic() + max(pause, cost / _LOOKING_SHARE)
            timeout = max(next_look - time.monotonic(), 0)
            got = signal.sigtimedwait({*_FORWARDED, signal.SIGCHLD}, timeout)
            if got and got.si_signo in _FORWARDED:
                with suppress(OSError):
                    if not witness.also_got(got.si_signo) or os.getpgid(self._pid) != os.getpgrp():
                        os.kill(self._pid, got.si_signo)

    def _reap(self) -> bool:
        """Returns whether any child is left."""
        try:
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == self._pid:
                    self._own_cpu_ns = _cpu_clock_of(self._pid)
                if process := processes.look_at(ended.si_pid):
                    self._note(process)
                status = os.waitpid(ended.si_pid, 0)[1]
                if ended.si_pid == self._pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False
        return True

    def _look(self) -> list[processes.Process]:
        found = processes.descendants()
        for process in found:
            self._note(process)
        return found

    def _note(self, process: processes.Process) -> None:
        """A Python goes by the path that it was started with, which tells its environment."""
        program = self._seen.get(process.pid, (process.name,))[0]
        if executable := processes.executable_of(process.pid):
            program = process.name
            if processes.is_python(executable):
                program = processes.started_as(process.pid) or executable
        if len(self._seen) < _MAX_SEEN or process.pid in self._seen:
            self._seen[process.pid] = (program, process.own_ns)


def _cpu_clock_of(pid: int) -> int:
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # as clock_getcpuclockid() makes it
    except OSError:
        return 0


def _set_title(title: str) -> None:
    os.environ["SPT_NOENV"] = "1"  # without it, /proc/self/environ is blanked
    with suppress(ImportError):
        from setproctitle import setproctitle

        setproctitle(title)


def die_by(number: int) -> NoReturn:
    """End by the command's signal. A shell stops its script only if Ctrl-C has killed its child."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # PID 1 is spared
