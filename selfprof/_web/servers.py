"""Which processes make up this server, and how its workers end."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from selfprof._host import uvicorn
from selfprof._support.system import open, os

_FORKED_WITHOUT_EXEC = 0x40  # in the flags of /proc/PID/stat
_PARENT, _FLAGS, _START_TIME = 1, 6, 19  # fields, counted from the one after the name

_runner: Any = None  # gunicorn's Worker or uvicorn's Server


def master_pid() -> int:
    """The process that forked or spawned this one as a worker; failing that, this one."""
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and (parent := multiprocessing.parent_process()):
        return int(parent.pid)
    pid = os.getpid()
    with suppress(OSError):
        while parent := _forked_from(pid):
            if os.getsid(parent) != os.getsid(0):  # a daemon
                break
            pid = parent
    return pid


def _forked_from(pid: int) -> int:
    """The parent of a process that has not called exec since its fork; else 0."""
    fields = _status(pid)
    parent, flags = int(fields[_PARENT]), int(fields[_FLAGS])
    if flags or not parent:
        return parent if flags & _FORKED_WITHOUT_EXEC else 0
    # gVisor shows no flags. Each exec puts the program at other addresses, which these list.
    with open(f"/proc/{pid}/auxv", "rb") as own, open(f"/proc/{parent}/auxv", "rb") as parents:
        return parent if own.read() == parents.read() else 0


def identity() -> str:
    """Equal in all workers of a server. Pids are used again, and repeat between containers."""
    pid, started, namespace = master_pid(), 0, 0
    with suppress(OSError):
        fields = _status(pid)
        started = int(fields[_START_TIME])
        if int(fields[_FLAGS]):  # gVisor has no flags, and a new number for each look at this
            namespace = os.stat("/proc/self/ns/pid").st_ino
    return f"{namespace}-{pid}-{started}"


def _status(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def watch(finish: Callable[[], None]) -> None:
    """Find out which server runs this worker. One that runs no exit function calls `finish`."""
    global _runner
    runner: Any = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if hasattr(runner, "max_requests") and hasattr(runner, "nr"):
        _runner = runner
    elif hasattr(runner, "should_exit") and hasattr(runner, "shutdown"):
        _runner = runner
        uvicorn.call_at_shutdown(runner, finish)


def is_being_replaced() -> bool:
    """Whether this worker ends because it has served its number of requests."""
    if master_pid() == os.getpid():
        return False
    with suppress(Exception):
        if uwsgi := sys.modules.get("uwsgi"):
            limit = uwsgi.opt.get("max-requests") or uwsgi.opt["R"]
            return bool(0 < int(limit) <= uwsgi.workers()[uwsgi.worker_id() - 1]["delta_requests"])
        if hasattr(_runner, "nr"):
            return bool(_runner.nr >= _runner.max_requests)
        return not _runner.should_exit
    return False
