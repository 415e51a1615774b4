"""Reading a spool file in bounded memory: whole, between two times, or while it grows."""

import os
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import BinaryIO

from selfprof._formats.spool import layout
from selfprof._formats.spool.decoder import Block, Decoder
from selfprof._model.recording import RawSample, Recording, Window
from selfprof._support.errors import Error, FormatError

Progress = Callable[[str], None]

_POLL_SECONDS = 0.1
_PROGRESS_BYTES = 1 << 20
_NO_WINDOW = Window(0, "", "cpu", "cpu", 0, 0, 0)


def is_spool(path: str) -> bool:
    if not os.path.isfile(path):  # looking into a pipe would take bytes from its reader
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(len(layout.MAGIC))
    except OSError:
        return False
    return layout.MAGIC.startswith(start) if start else path.lower().endswith(".spool")


def read(
    path: str | os.PathLike[str],
    *,
    follow: bool = False,
    since: float | None = None,
    until: float | None = None,
    expect_end: bool = False,
) -> Iterator[Recording]:
    """The Recordings, at least one. If the file was cut, the last is empty and has a notice.

    `since` and `until` are seconds from the start or, if negative, from the present end.
    With `expect_end`, following stops at the end mark, and the lack of one is worth a notice.
    """
    for block in blocks(os.fspath(path), since, until, follow=follow, expect_end=expect_end):
        stacks = map(block.stack_table.__getitem__, block.stacks)
        labels = map(block.label_table.__getitem__, block.labels)
        columns = (labels, block.counts, block.weights, block.walls_ns, block.times_ns())
        yield Recording(block.window, block.frames, list(map(RawSample, stacks, *columns)))


def blocks(
    path: str,
    since: float | None = None,
    until: float | None = None,
    *,
    follow: bool = False,
    expect_end: bool = True,
    progress: Progress | None = None,
) -> Iterator[Block]:
    """What `read` yields, in columns."""
    found = _read_file(path, follow, expect_end, progress)
    if since is None and until is None:
        return found
    end_ns = 0
    if min(since or 0, until or 0) < 0:
        windows = (block.window for block in _read_file(path, False, True, progress))
        end_ns = max(window.start_ns + window.duration_ns for window in windows)
    return _between(found, since, until, end_ns, follow)


def _between(
    found: Iterator[Block], since: float | None, until: float | None, end_ns: int, follow: bool
) -> Iterator[Block]:
    def moment(seconds: float | None, start_ns: int, unlimited: int) -> int:
        if seconds is None:
            return unlimited
        return round(seconds * 1e9) + (end_ns if seconds < 0 else start_ns)

    limits = None
    empty = True
    for block in found:
        window = block.window
        low, high = limits = limits or (
            moment(since, window.start_ns, -(1 << 80)),
            moment(until, window.start_ns, 1 << 80),
        )
        part = _slice(block, low, high)
        if part.stacks or part.window.duration_ns or part.window.notices:
            empty = False
            yield part
        if follow and window.start_ns + window.duration_ns >= high:
            break
    if empty:
        yield _notice(window, "the spool has no samples in the chosen time range")


def _slice(block: Block, low: int, high: int) -> Block:
    window = block.window
    start_ns = max(low, window.start_ns)
    duration_ns = max(0, min(high, window.start_ns + window.duration_ns) - start_ns)
    system_ns = window.system_ns * duration_ns // max(1, window.duration_ns)
    times = block.times_ns()
    first = bisect_left(times, low)
    kept = slice(first, bisect_left(times, high))
    return Block(
        window._replace(start_ns=start_ns, duration_ns=duration_ns, system_ns=system_ns),
        block.frames,
        block.stack_table,
        block.label_table,
        block.stacks[kept],
        block.labels[kept],
        block.counts[kept],
        block.weights[kept],
        block.walls_ns[kept],
        block.first_time + sum(block.time_steps[:first]),
        block.time_steps[kept],
    )


def _notice(last: Window, text: str) -> Block:
    end_ns = last.start_ns + last.duration_ns
    window = last._replace(start_ns=end_ns, duration_ns=0, system_ns=0, notices=(text,))
    return Block(window, [], [], [], [], [], [], [], [], 0, [])


def _read_file(
    path: str, follow: bool, expect_end: bool, progress: Progress | None
) -> Iterator[Block]:
    try:
        while True:
            with open(path, "rb") as file:
                cursor = _Cursor(path, file, progress)
                yield from cursor.advance()
                while follow and not (expect_end and cursor.ended):
                    time.sleep(_POLL_SECONDS)
                    yield from cursor.advance()
                    if cursor.replaced():
                        break
                else:
                    yield from cursor.finish(expect_end)
                    return
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error


class _Cursor:
    """A place between two records of an open file."""

    def __init__(self, path: str, file: BinaryIO, progress: Progress | None) -> None:
        self._path, self._file, self._progress = path, file, progress
        self._offset = 0
        self._last_head = (0, b"")
        self._decoder: Decoder | None = None
        self._window = _NO_WINDOW
        self._cut = False

    def advance(self) -> Iterator[Block]:
        """The blocks of all the whole records from here on."""
        self._file.seek(0, os.SEEK_END)  # drops what was buffered: it may have been rewritten
        size, reported = self._file.tell(), 0
        self._file.seek(self._offset)
        while head := self._file.read(layout.HEAD_BYTES):
            self._cut = True
            if self._rewritten():
                return
            try:
                if self._decoder is None or head.startswith(layout.MAGIC):
                    if not self._begin_segment(head):
                        return
                    payload, block = b"", None
                else:
                    if len(head) < layout.HEAD_BYTES:
                        return
                    length, checksum = layout.unpack_head(head)
                    if len(payload := self._file.read(length)) < length:
                        return
                    if zlib.crc32(payload) != checksum:
                        raise ValueError("wrong checksum")
                    block = self._decoder.decode(payload)
            except FormatError:
                raise
            except ValueError as error:
                if self._rewritten():
                    return
                raise FormatError(
                    f"{self._path}: the spool is damaged after byte {self._offset} ({error}); "
                    f"`head -c {self._offset}` recovers the part before that"
                ) from None
            self._cut = False
            self._last_head = (self._offset, head)
            self._offset += len(head) + len(payload)
            if self._progress and self._offset > reported + _PROGRESS_BYTES:
                reported = self._offset
                self._progress(f"reading the spool: {min(1, reported / size):.0%}")
            if block is not None:
                self._window = block.window
                yield block

    def _begin_segment(self, header: bytes) -> bool:
        if not layout.MAGIC.startswith(header[: len(layout.MAGIC)]):
            raise FormatError(f"{self._path}: not a spool")
        if len(header) < layout.HEAD_BYTES:
            return False
        version = int.from_bytes(header[len(layout.MAGIC) :], "little")
        if version != layout.VERSION:
            raise FormatError(
                f"{self._path}: the spool has version {version}, and this selfprof reads only "
                f"version {layout.VERSION}; it takes a newer selfprof, or it is damaged"
            )
        self._decoder = Decoder()
        return True

    @property
    def ended(self) -> bool:
        return self._decoder is not None and self._decoder.ended and not self._cut

    def finish(self, expect_end: bool) -> Iterator[Block]:
        if self._cut or self._decoder is None:
            text = f"the spool is cut short after byte {self._offset}; later samples are missing"
        elif expect_end and not self.ended:
            text = "the spool has no end: it was cut short, or its program is running or was killed"
        elif self._window is _NO_WINDOW:
            text = "the spool has no samples"
        else:
            return
        yield _notice(self._window, text)

    def replaced(self) -> bool:
        """Whether a new spool has taken this one's name, as when the program starts again."""
        try:
            same = os.path.samestat(os.stat(self._path), os.fstat(self._file.fileno()))
        except FileNotFoundError:
            return False
        return not same or self._rewritten()

    def _rewritten(self) -> bool:
        offset, head = self._last_head
        if not hasattr(os, "pread"):  # Windows, where no program writes spools
            return False
        return bool(head) and os.pread(self._file.fileno(), len(head), offset) != head
