"""Names that exist only on the recording machine: JIT code and the kernel's functions."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from selfprof._support.pacing import breathe
from selfprof._support.system import open, os
from selfprof._support.text import valid_text
from selfprof._symbols.elf import open_regular

PERF_MAP = "/tmp/perf-{pid}.map"
KALLSYMS = "/proc/kallsyms"

MAX_JIT_BYTES = 8 << 20  # some 100,000 functions; the latest are kept
MAX_KERNEL_SYMBOLS = 1_000_000
_MAX_NAME_BYTES = 1024
_MAX_KERNEL_FUNCTION_BYTES = 1 << 17  # kallsyms gives no sizes
_MAX_BACKLOG_BYTES = 32 << 20
_CHUNK_BYTES = 1 << 14
_RUN_ENTRIES = 1024


def _whole_lines(file: BinaryIO, limit: int) -> Iterator[tuple[list[bytes], int]]:
    """Batches of lines, each with the number of bytes that it used up."""
    rest = b""
    while limit > 0 and (chunk := file.read(_CHUNK_BYTES)):
        breathe()
        limit -= len(chunk)
        data = rest + chunk
        *lines, rest = data.split(b"\n")
        rest = rest[: 2 * _MAX_NAME_BYTES] if len(rest) > _CHUNK_BYTES else rest
        yield lines, len(data) - len(rest)


class _JitRun(NamedTuple):
    """Consecutive entries of a perf map, in the file's order."""

    low: int
    high: int
    starts: "array[int]"
    ends: "array[int]"
    names: bytes  # one a line

    def name_at(self, address: int) -> bytes | None:
        if self.low <= address < self.high:
            breathe()
            for index in reversed(range(len(self.starts))):
                if self.starts[index] <= address < self.ends[index]:
                    return self.names.split(b"\n")[index]
        return None


class _PerfMap(NamedTuple):
    """What has been read of one file."""

    pid: int = 0
    inode: int = 0
    offset: int = 0
    runs: tuple[_JitRun, ...] = ()


def _add_entries(runs: list[_JitRun], lines: list[bytes]) -> None:
    starts, ends, names = array("Q"), array("Q"), []
    if runs and len(runs[-1].starts) < _RUN_ENTRIES:
        last = runs.pop()
        starts, ends, names = last.starts[:], last.ends[:], [last.names]
    for line in lines:
        try:
            start_text, size_text, name = line.split(None, 2)
            start, size = int(start_text, 16), int(size_text, 16)
        except ValueError:
            continue
        if 0 <= start < start + size < 1 << 64:
            starts.append(start)
            ends.append(start + size)
            names.append(name.rstrip()[:_MAX_NAME_BYTES])
    if starts:
        runs.append(_JitRun(min(starts), max(ends), starts, ends, b"\n".join(names)))
    while sum(16 * len(run.starts) + len(run.names) for run in runs) > MAX_JIT_BYTES:
        del runs[0]


def _read_on(known: _PerfMap, pid: int) -> _PerfMap:
    """`known` and whatever has been appended since."""
    if known.pid != pid:
        known = _PerfMap(pid)
    try:
        with open_regular(PERF_MAP.format(pid=pid), os.O_NOFOLLOW) as file:
            status = os.fstat(file.fileno())
            if status.st_uid not in (0, os.geteuid()):  # anyone can write to /tmp
                return _PerfMap(pid)
            if status.st_ino != known.inode or status.st_size < known.offset:
                known = _PerfMap(pid, status.st_ino)
            offset, runs = known.offset, list(known.runs)
            file.seek(max(offset, status.st_size - _MAX_BACKLOG_BYTES))
            if file.tell() > offset:
                file.readline(_CHUNK_BYTES)
                offset = file.tell()
            for lines, used in _whole_lines(file, status.st_size - offset):
                _add_entries(runs, lines)
                offset += used
            return _PerfMap(pid, status.st_ino, offset, tuple(runs))
    except OSError:
        return known


class _KernelRun(NamedTuple):
    starts: "array[int]"  # sorted
    names: bytes  # one a line; empty where the symbol is not code


def _read_kernel_symbols() -> list[_KernelRun]:
    runs = []
    try:
        with open(KALLSYMS, "rb") as file:
            for lines, _ in _whole_lines(file, MAX_KERNEL_SYMBOLS * 64):
                rows = sorted(
                    (int(fields[0], 16), fields[2] if fields[1] in b"tTwW" else b"")
                    for fields in map(bytes.split, lines)
                    if len(fields) >= 3 and fields[0].strip(b"0")  # all zero without privilege
                )
                if rows:
                    starts, names = zip(*rows, strict=True)
                    runs.append(_KernelRun(array("Q", starts), b"\n".join(names)))
    except (OSError, ValueError, OverflowError):
        return []
    return runs


class VolatileNames:
    _kernel: list[_KernelRun] | None = None  # one copy for the process

    def __init__(self) -> None:
        self._perf_map = _PerfMap()

    def jit_name(self, address: int, pid: int) -> str:
        """The name in the process's perf map, or "". A JIT reuses memory, so later entries win."""
        self._perf_map = perf_map = _read_on(self._perf_map, pid)
        for run in reversed(perf_map.runs):
            if name := run.name_at(address):
                return valid_text(name.decode("utf-8", "replace"))
        return ""

    def kernel_name(self, address: int) -> str:
        runs = VolatileNames._kernel
        if runs is None:
            runs = VolatileNames._kernel = _read_kernel_symbols()
        nearest, names, position = address - _MAX_KERNEL_FUNCTION_BYTES, b"", 0
        for run in runs:
            index = bisect_right(run.starts, address) - 1
            if index >= 0 and run.starts[index] > nearest:
                nearest, names, position = run.starts[index], run.names, index
        return names.split(b"\n")[position].decode("utf-8", "replace")
