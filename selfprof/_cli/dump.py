"""`selfprof dump`: what every thread and task of a running server is doing now."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from selfprof._record.support import require_extension
from selfprof._support.errors import Error
from selfprof._support.options import resolve
from selfprof._web import history_files, private

_BELL = re.compile(r" (/.*)/selfprof-history-[\d-]+/\d+\.bell")
_NOT_READY = (
    "process {pid} does not answer dumps, and has no worker that does. It needs the middleware "
    "or selfprof.contrib.server.serve(), with the option token or SELFPROF_TOKEN, and a worker "
    "must have had its first request. If it is in a container, run this command there; if it "
    "has a TMPDIR, set the same here"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pid", metavar="PID", type=int, help="a process that has a token, or its server's master"
    )
    parser.epilog = "The exit status is 1 if no process answered."


def main(arguments: argparse.Namespace) -> int:
    require_extension()
    from selfprof._web import dumps

    pid = _find_process(arguments.pid)[0]
    users = dict(_family(pid))
    for path, master in private.existing(_temporary_directories(users)):
        with suppress(FileNotFoundError, PermissionError), private.opened(path) as directory:
            workers = history_files.live_pids(directory)
            if wanted := [it for it in workers if pid in (it, master)]:
                text, answered = dumps.ask(directory, wanted, resolve({}))
                encoding = sys.stdout.encoding
                sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
                return 0 if answered else 1
    # A master that runs as root may have workers that do not.
    owners = set(users.values()) - {0} or {0}
    if os.geteuid() not in owners:
        raise Error(
            f"process {pid} or its workers belong to another user, and only that user can ask: "
            f"sudo -u '#{max(owners)}' selfprof dump {pid}"
        )
    raise Error(_NOT_READY.format(pid=pid))


def _find_process(pid: int) -> tuple[int, int, int]:
    """Returns the pid, the parent's pid and the effective user. A thread's id will do too."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        raise Error(
            f"there is no process {pid} here: give the pid of a server or of one of its workers, "
            "as seen in its own container"
        ) from None
    fields = {key: rest.split() for key, _, rest in (it.partition(b":") for it in lines)}
    return int(fields[b"Tgid"][0]), int(fields[b"PPid"][0]), int(fields[b"Uid"][1])


def _family(pid: int) -> Iterator[tuple[int, int]]:
    """This process and its children, each with its user."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(Error):
            process, parent, user = _find_process(int(name))
            if pid in (process, parent):
                yield process, user


def _temporary_directories(pids: Iterable[int]) -> list[str]:
    """List the places where the private directory of these processes may be.

    A worker maps its bell, so /proc names that directory, unless the worker has changed its user.
    """
    paths = [*filter(None, [os.environ.get("TMPDIR")]), *private.USUAL_PARENTS]
    for pid in pids:
        found = []
        with suppress(OSError):
            found = _BELL.findall(os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()))
        paths += [f"/proc/{pid}/root{it}" for it in found]  # systemd may give it a /tmp of its own
    return paths
