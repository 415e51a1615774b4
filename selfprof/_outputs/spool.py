"""A spool as an output: each Recording is appended as it comes."""

import os
from contextlib import suppress

from selfprof._formats.spool.layout import HEADER
from selfprof._formats.spool.writer import Writer
from selfprof._model.profile import ProfileData
from selfprof._model.recording import RawFrame, Recording
from selfprof._outputs.output import Output, check_writable
from selfprof._profiler.balance import RunningBooks
from selfprof._profiler.view import View
from selfprof._support.errors import Error
from selfprof._support.options import SPOOL, Options
from selfprof._symbols.symbolizer import Symbolizer

_VIEW_SECONDS = 60  # so that the cap on distinct label values is not for all time


class SpoolOutput(Output):
    streams = True

    def __init__(self, path: str, options: Options) -> None:
        check_writable(path)
        self.path: str = path
        self._options = options
        self._file: tuple[int, int, int] | None = None  # descriptor, device and inode
        self._books = RunningBooks()
        self._view, self._view_ns = View(options), 0
        self._writer = Writer(self._name_frame)
        self._symbolizer = Symbolizer(options)

    def begin(self) -> None:
        _set_aside_if_unfinished(self.path)
        self._append(HEADER, os.O_TRUNC)

    def receive(self, recording: Recording) -> None:
        self._view_ns += recording.window.duration_ns
        if self._view_ns > _VIEW_SECONDS * 10**9:
            self._view, self._view_ns = View(self._options), 0
        recording = self._view.apply(recording)
        recording = self._books.balance(recording, self._view.process_labels(), last=self.ending)
        self._append(self._writer.encode(recording))

    def close(self, whole: ProfileData) -> None:
        try:
            self._append(_ending())
        finally:
            self.abandon()

    def abandon(self) -> None:
        if (descriptor := self._descriptor()) is not None:
            os.close(descriptor)
        self._file = None

    def _name_frame(self, frame: RawFrame) -> RawFrame:
        return self._symbolizer.name_volatile(frame, os.getpid())

    def _descriptor(self) -> int | None:
        """A daemon may have closed it, and the number may be one of the application's files."""
        with suppress(OSError):
            if self._file and _identify(self._file[0]) == self._file:
                return self._file[0]
        return None

    def _append(self, content: bytes, flags: int = 0) -> None:
        """Whole or not at all. The file stays open, since the process may give up its rights."""
        size = descriptor = None
        try:
            descriptor = self._descriptor()
            if descriptor is None:
                flags |= os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
                descriptor = os.open(self.path, flags, 0o666)
                self._file = _identify(descriptor)
            size = os.fstat(descriptor).st_size
            while content:
                content = content[os.write(descriptor, content) :]
        except OSError as error:
            self._writer = Writer(self._name_frame)  # the file lacks what the old one assumes
            if descriptor is not None and size is not None:
                with suppress(OSError):
                    os.ftruncate(descriptor, size)
            raise Error(f"cannot write {self.path}: {error.strerror}") from None


def _identify(descriptor: int) -> tuple[int, int, int]:
    status = os.fstat(descriptor)
    return descriptor, status.st_dev, status.st_ino


def _ending() -> bytes:
    """A segment of its own, so that every finished spool ends in the same bytes."""
    return Writer().end()


def _set_aside_if_unfinished(path: str) -> None:
    """A service that is killed is soon restarted, and must not wipe the record of its end."""
    if not os.path.isfile(path):
        return
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-len(_ending()), os.SEEK_END)
        if file.read() != _ending():
            os.replace(path, f"{path[: -len(SPOOL)]}.previous{SPOOL}")
