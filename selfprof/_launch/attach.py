"""`selfprof record --pid`: has a running CPython sample itself, through `sys.remote_exec`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from selfprof._launch import processes
from selfprof._launch.attached import LEASE
from selfprof._launch.orders import Orders
from selfprof._support.errors import Error

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_POLL_SECONDS = 0.05
_START_SECONDS = 30
_END_SECONDS = 3
_INSTEAD = "Start the program with `selfprof record COMMAND`, or with SELFPROF_START=1"

# It must raise nothing, since the process would print that.
_SCRIPT = """
def attach():
    try:
        from selfprof._support.imports import standard_library
        with standard_library():
            from selfprof._launch import attached
            attached.begin({orders!r})
        answer = "ok"
    except Exception as error:
        answer = f"{{type(error).__name__}}: {{error}}"
    try:
        with open({answer!r}, "w", encoding="utf-8", errors="replace") as file:
            file.write(answer)
    except OSError:
        pass
attach()
"""
_REQUEST = """
import sys
if not hasattr(sys, "remote_exec"):
    sys.exit("it runs Python %d.%d, and this needs CPython 3.14 or later" % sys.version_info[:2])
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except PermissionError:
    sys.exit("permission denied: that takes root, CAP_SYS_PTRACE or kernel.yama.ptrace_scope=0")
except Exception as error:
    sys.exit("it is not CPython %d.%d, or forbids this (%s)" % (*sys.version_info[:2], error))
"""


def sample(pid: int, seconds: float | None, given: Orders, say: Callable[[str], None]) -> None:
    """Returns once the spool is in the orders' directory. Ctrl-C ends the sampling early.

    The caller must hold signals.
    """
    folder, python = Path(given.directory), _python_for(pid)
    answer, script = folder / "answer", folder / "attach.py"
    script.write_text(_SCRIPT.format(orders=given.encode(), answer=str(answer)), "utf-8")
    os.mkfifo(folder / LEASE, 0o600)
    with open(folder / LEASE, "r+b", buffering=0):
        owner = os.stat(f"/proc/{pid}").st_uid
        for path in (script, folder / LEASE, folder) if os.geteuid() == 0 else ():
            os.chown(path, owner, -1)
        _request(python, pid, str(script))

        def has_answered() -> bool:
            return answer.exists() and answer.stat().st_size > 0

        say(f"waiting for the main thread of process {pid} to run Python code")
        if not _wait(pid, _START_SECONDS, has_answered):
            with suppress(Error):
                _request(python, pid, os.devnull)  # this takes the place of the first request
            raise _refusal(pid, "its main thread ran no Python code, or could not read ours")
        if (text := answer.read_text("utf-8")[:500]) != "ok":
            lacks = "No module named 'selfprof" in text
            raise _refusal(pid, "its Python lacks selfprof, so install it there" if lacks else text)
        say(f"sampling process {pid}" + ("" if seconds else " until Ctrl-C"))
        _wait(pid, seconds or float("inf"), lambda: False)
    _wait(pid, _END_SECONDS, lambda: _is_given_up(folder / LEASE))


def _is_given_up(lease: Path) -> bool:
    """The process closes its end last of all. Until then, its files must stay."""
    try:
        os.close(os.open(lease, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return True
    return False


def _python_for(pid: int) -> str:
    """The request must come from the same version of Python."""
    if processes.look_at(pid) is None:
        raise Error(f"there is no process {pid}")
    try:
        if os.readlink(f"/proc/{pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt"):
            raise _refusal(pid, "it sees other files than we do, so run this inside its container")
    except PermissionError:
        raise _refusal(pid, "permission denied: that takes its user, or root") from None
    except FileNotFoundError:
        pass
    executable = processes.executable_of(pid)
    # Another user's program is not to be run with our rights.
    if processes.is_python(executable) and os.stat(f"/proc/{pid}").st_uid == os.geteuid():
        return executable
    if sys.version_info < (3, 14):
        raise _refusal(pid, "that takes CPython 3.14 or later, in it and in selfprof alike")
    return sys.executable


def _request(python: str, pid: int, script: str) -> None:
    command = [python, "-I", "-S", "-c", _REQUEST, str(pid), script]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise _refusal(pid, f"cannot run {python}: {error.strerror}") from None
    if done.returncode:
        raise _refusal(pid, done.stderr.strip().rpartition("\n")[2].rstrip("."))


def _refusal(pid: int, cause: str) -> Error:
    return Error(f"cannot attach to process {pid}: {cause}. {_INSTEAD}")


def _wait(pid: int, seconds: float, is_done: Callable[[], bool]) -> bool:
    """False if the time is up, the process has ended or we were told to stop."""
    deadline = time.monotonic() + seconds
    while not is_done():
        process, left = processes.look_at(pid), deadline - time.monotonic()
        if process is None or process.has_ended or left <= 0:
            return False
        if signal.sigtimedwait(_STOPPING, min(left, _POLL_SECONDS)):
            return False
    return True
