"""The files in which the workers of a server keep their history.

They lie in the private directory, and every function here takes a descriptor of it. A worker's name
is TAG-PID, where TAG is a hash of its token.

TAG-PID-START.spool   a minute of one worker's samples, from START in Unix nanoseconds
TAG-PID.live          exists while that worker records; its time is that of the worker's last tick
trimmed               its time is that of the newest samples that were dropped to save space
"""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from selfprof._support.pacing import breathe
from selfprof._support.system import os
from selfprof._web.private import is_alive

_MAX_FILES = 2000
_SPOOL, _LIVE, _TRIMMED = ".spool", ".live", "trimmed"


class File(NamedTuple):
    end_ns: int
    name: str
    worker: str
    start_ns: int
    size: int


def tag_of(token: str | None) -> str:
    return sha256(os.fsencode(token or "")).hexdigest()[:8]


def pid_of(worker: str) -> int:
    return int(worker.partition("-")[2])


def spool_name(worker: str, start_ns: int) -> str:
    return f"{worker}-{start_ns}{_SPOOL}"


def open_to_append(directory: int, name: str) -> int:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    return os.open(name, flags, 0o600, dir_fd=directory)


def spools(directory: int) -> Iterator[File]:
    for name in os.listdir(directory):
        breathe()
        if name.endswith(_SPOOL):
            worker, _, start = name.removesuffix(_SPOOL).rpartition("-")
            with suppress(FileNotFoundError, ValueError):
                status = os.stat(name, dir_fd=directory)
                yield File(status.st_mtime_ns, name, worker, int(start), status.st_size)


def trim(directory: int, oldest_ns: int, max_bytes: int) -> None:
    """Remove the spools that ended before `oldest_ns`, and then the oldest until the rest fit."""
    live_workers(directory)
    kept = dropped_ns = 0
    for number, file in enumerate(sorted(spools(directory), reverse=True), 1):
        kept += file.size
        if file.end_ns < oldest_ns or kept > max_bytes or number >= _MAX_FILES:
            dropped_ns = max(dropped_ns, file.end_ns)
            with suppress(FileNotFoundError):
                os.unlink(file.name, dir_fd=directory)
    if dropped_ns > max(oldest_ns, trimmed_until_ns(directory)):
        _touch(directory, _TRIMMED, dropped_ns)


def trimmed_until_ns(directory: int) -> int:
    return _time_ns(directory, _TRIMMED)


def mark_live(directory: int, worker: str, time_ns: int) -> None:
    _touch(directory, worker + _LIVE, time_ns)


def unmark_live(directory: int, worker: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(worker + _LIVE, dir_fd=directory)


def last_tick_ns(directory: int, worker: str) -> int:
    return _time_ns(directory, worker + _LIVE)


def live_workers(directory: int) -> list[str]:
    """List the workers that are recording, and remove the marks of those that were killed."""
    live = []
    for worker, pid in _marks(directory):
        if is_alive(pid):
            live.append(worker)
        else:
            unmark_live(directory, worker)
    return live


def live_pids(directory: int, tag: str = "") -> list[int]:
    """List the pids of the workers that are recording, or only of those that have this tag.

    It removes nothing, since `selfprof dump` may see other pids than the workers do.
    """
    pids = {pid for worker, pid in _marks(directory) if worker.startswith(tag)}
    return sorted(filter(is_alive, pids))


def _marks(directory: int) -> Iterator[tuple[str, int]]:
    for name in os.listdir(directory):
        if name.endswith(_LIVE):
            worker = name.removesuffix(_LIVE)
            with suppress(ValueError):
                yield worker, pid_of(worker)


def _touch(directory: int, name: str, time_ns: int) -> None:
    descriptor = open_to_append(directory, name)
    try:
        os.utime(descriptor, ns=(time_ns, time_ns))
    finally:
        os.close(descriptor)


def _time_ns(directory: int, name: str) -> int:
    try:
        return os.stat(name, dir_fd=directory).st_mtime_ns
    except FileNotFoundError:
        return 0
