"""Reading a spool file in bounded memory: whole, between two times, or while it grows."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import BinaryIO

from selfprof._formats.spool import layout
from selfprof._formats.spool.decoder import Block, Decoder
from selfprof._formats.spool.promises import Promises
from selfprof._formats.spool.slicing import MAX_SPAN_NS, sliced
from selfprof._model.recording import Recording, Window
from selfprof._support.errors import Error, FormatError
from selfprof._support.system import open, os, time

Progress = Callable[[str], None]

_POLL_SECONDS = 0.1
# How long a block is held back while names that it may need are still to come.
_PATIENCE_NS, _FOLLOWING_PATIENCE_NS = 30 * 10**9, 3 * 10**9
_MAX_HELD_BLOCKS = 1000
_CLOCK_SLACK_NS = 50_000  # by which a window may seem to begin before the last one's end
_LATEST_WAIT_NS = 3 * MAX_SPAN_NS // 2  # by which the row of a wait under way has been written
_PROGRESS_BYTES = 1 << 20
_DROPPED = "earlier samples were dropped to keep the spool under max_bytes"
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
    found = blocks(os.fspath(path), since, until, follow=follow, expect_end=expect_end)
    return map(Block.recording, found)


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
        end_ns = max(map(_end_ns, _read_file(path, False, True, progress)))
    return _between(found, since, until, end_ns, follow)


def blocks_so_far(path: str, start_ns: int, end_ns: int) -> Iterator[Block]:
    """Between two Unix times, of a spool that is being written and so may end anywhere."""
    for block in _read_file(path, False, None, None):
        part = sliced(block, start_ns, end_ns)
        if part.stacks or part.window.duration_ns:
            yield part


def _end_ns(block: Block) -> int:
    return block.window.start_ns + block.window.duration_ns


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
        part = sliced(block, low, high)
        if part.stacks or part.window.duration_ns or part.window.notices:
            empty = False
            yield part
        if follow and _end_ns(block) >= high + (_LATEST_WAIT_NS if window.mode == "wall" else 0):
            break
    if empty:
        yield _notice(window, "the spool has no samples in the chosen time range")


def _notice(last: Window, text: str) -> Block:
    end_ns = last.start_ns + last.duration_ns
    window = last._replace(
        start_ns=end_ns, duration_ns=0, system_ns=0, notices=(text,), memory=None
    )
    return Block(window, [], [], [], [], [], [], 0, [])


def _read_file(
    path: str, follow: bool, expect_end: bool | None, progress: Progress | None
) -> Iterator[Block]:
    """With None for `expect_end`, nothing is said of how the file ends."""
    patience_ns, read_until_ns = _FOLLOWING_PATIENCE_NS if follow else _PATIENCE_NS, 0
    try:
        while True:
            with open(path, "rb") as file:
                cursor = _Cursor(path, file, progress, read_until_ns)
                held = _HeldBlocks(cursor.promises, patience_ns)
                yield from held.pass_on(cursor.advance())
                while follow and not (expect_end and cursor.ended):
                    time.sleep(_POLL_SECONDS)
                    is_replaced = cursor.replaced()
                    yield from held.pass_on(cursor.advance())
                    yield from held.release(time.time_ns())
                    if is_replaced:
                        break
                else:
                    yield from held.blocks
                    yield from cursor.finish(expect_end)
                    return
                yield from held.blocks
                read_until_ns = cursor.read_until_ns
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error


class _HeldBlocks:
    """The labels of a request, and the names of generated code, come some records late."""

    def __init__(self, promises: Promises, patience_ns: int) -> None:
        self.blocks: deque[Block] = deque()
        self._promises, self._patience_ns = promises, patience_ns

    def pass_on(self, found: Iterator[Block]) -> Iterator[Block]:
        for block in found:
            self.blocks.append(block)
            yield from self.release(_end_ns(block))

    def release(self, now_ns: int) -> Iterator[Block]:
        long_ago_ns = now_ns - self._patience_ns
        while self.blocks and (
            not self._promises.any_since(long_ago_ns)
            or _end_ns(self.blocks[0]) < long_ago_ns
            or len(self.blocks) > _MAX_HELD_BLOCKS
        ):
            yield self.blocks.popleft()


class _Cursor:
    """A place between two records of an open file.

    A flight recorder replaces its file by the newest part. Of such a file, the cursor passes over
    what ends before `read_until_ns`.
    """

    def __init__(
        self, path: str, file: BinaryIO, progress: Progress | None, read_until_ns: int
    ) -> None:
        self._path, self._file, self._progress = path, file, progress
        self.promises = Promises()
        self.read_until_ns = read_until_ns
        self._offset = 0
        self._last_head = (0, b"")
        self._decoder: Decoder | None = None
        self._window = _NO_WINDOW
        self._cut = self._follows_dropped = False
        self._kept_since_ns = 0  # where earlier samples were dropped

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
            self._follows_dropped |= bool(self._decoder and self._decoder.follows_dropped)
            if block is not None:
                yield from self._unless_known(block)

    def _unless_known(self, block: Block) -> Iterator[Block]:
        window = block.window
        if self._follows_dropped:
            if window.start_ns < self.read_until_ns - _CLOCK_SLACK_NS:
                self._window = window
                return
            if self._window is _NO_WINDOW:
                self._kept_since_ns = window.start_ns
                block = block._replace(window=window._replace(notices=(*window.notices, _DROPPED)))
            self._follows_dropped = False
        if window.mode == "wall" and 0 <= window.start_ns - self._kept_since_ns < _LATEST_WAIT_NS:
            block = sliced(block, self._kept_since_ns, 1 << 80)
        self._window, self.read_until_ns = window, max(self.read_until_ns, _end_ns(block))
        yield block

    def _begin_segment(self, header: bytes) -> bool:
        if not layout.MAGIC.startswith(header[: len(layout.MAGIC)]):
            raise FormatError(f"{self._path}: not a spool")
        if len(header) < layout.HEAD_BYTES:
            return False
        version = int.from_bytes(header[len(layout.MAGIC) :], "little")
        if not 1 <= version <= layout.VERSION:
            raise FormatError(
                f"{self._path}: the spool has version {version}, and this selfprof reads only "
                f"up to version {layout.VERSION}; it takes a newer selfprof, or it is damaged"
            )
        self._decoder = Decoder(version, self.promises)
        return True

    @property
    def ended(self) -> bool:
        return self._decoder is not None and self._decoder.ended and not self._cut

    def finish(self, expect_end: bool | None) -> Iterator[Block]:
        if expect_end is None:
            return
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
