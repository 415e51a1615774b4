"""What /proc says of this process's descendants."""

import re
from collections.abc import Iterator
from contextlib import suppress
from resource import RUSAGE_CHILDREN, getrusage
from typing import NamedTuple

from selfprof._support.system import open, os

_PYTHON = re.compile(r"(python|pypy)[\d.]*[dmt]*(-dbg)?")
_STATE, _PARENT, _TIMES = 0, 1, slice(11, 15)  # fields of `stat`, from the one after the name


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    has_ended: bool
    own_ns: int  # CPU time, in the kernel's ticks of 10 ms
    reaped_ns: int  # that of the children for which it has waited


def look_at(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, tail = file.read().rpartition(b")")
        fields = tail.split()
        user, system, *reaped = (
            int(it) * 10**9 // os.sysconf("SC_CLK_TCK") for it in fields[_TIMES]
        )
    except (OSError, ValueError):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    return Process(
        pid, int(fields[_PARENT]), name, fields[_STATE] == b"Z", user + system, sum(reaped)
    )


def descendants() -> list[Process]:
    """Parents come before their children. The list is empty if /proc is another namespace's."""
    pid = os.getpid()
    try:
        if os.readlink("/proc/self") != str(pid):
            return []
    except OSError:
        return []
    by_parent: dict[int, list[Process]] | None = None
    if not os.path.exists(f"/proc/{pid}/task/{pid}/children"):  # not every kernel has it
        by_parent = {}
        for process in filter(
            None, (look_at(int(it)) for it in os.listdir("/proc") if it.isdigit())
        ):
            by_parent.setdefault(process.parent, []).append(process)
    found: dict[int, Process] = {}
    parents = [pid]
    for parent in parents:
        for child in _children(parent) if by_parent is None else by_parent.get(parent, ()):
            if child.pid not in found:
                found[child.pid] = child
                parents.append(child.pid)
    return list(found.values())


def _children(pid: int) -> Iterator[Process]:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                yield from filter(None, map(look_at, map(int, file.read().split())))


def descendants_cpu_ns() -> int:
    """Add up the descendants that run, and those for which someone in the tree has waited."""
    usage = getrusage(RUSAGE_CHILDREN)
    running = sum(it.own_ns + it.reaped_ns for it in descendants())
    return round((usage.ru_utime + usage.ru_stime) * 1e9) + running


def executable_of(pid: int) -> str:
    """Empty if that cannot be told."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def is_python(path: str) -> bool:
    """Judge by the file's name alone."""
    return _PYTHON.fullmatch(os.path.basename(path)) is not None


def started_as(pid: int) -> str:
    """The path of a Python, as its command line has it. Empty if that is no such path."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        first = os.fsdecode(file.read(4096).partition(b"\0")[0])
        return first if "/" in first and is_python(first) else ""
    return ""
