"""A spool as an output. Python opens the file, and the store appends to it."""

from contextlib import suppress

from selfprof._formats.files import temporary_beside
from selfprof._formats.spool.layout import ENDINGS
from selfprof._formats.suffixes import SPOOL
from selfprof._outputs.output import SKETCH_BYTES, Output
from selfprof._outputs.paths import check_writable
from selfprof._record.subscriptions import Stream
from selfprof._support.errors import Error
from selfprof._support.options import Options
from selfprof._support.system import open, os


class SpoolOutput(Output):
    table_bytes = (SKETCH_BYTES, 0)
    is_continuous = True

    def __init__(self, path: str, options: Options) -> None:
        check_writable(path)
        self.path: str = path
        self._max_bytes = options.max_bytes or 0
        # Its reader may ask for the interpreter's frames.
        self._stream = Stream(options._replace(interpreter_frames=True), path, self._max_bytes)
        self.subscriptions = [self._stream]

    def begin(self) -> None:
        _set_aside_if_unfinished(self.path)
        access = os.O_RDWR if self._max_bytes else os.O_WRONLY  # trimming copies from it
        flags = access | os.O_APPEND | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
        real = os.path.realpath(self.path)
        try:
            self._stream.attach(os.open(self.path, flags, 0o666), real, temporary_beside(real))
        except OSError as error:
            raise Error(f"cannot write {self.path}: {error.strerror}") from None


def _set_aside_if_unfinished(path: str) -> None:
    """A service that is killed is soon restarted, and must not wipe the record of its end."""
    if not os.path.isfile(path):
        return
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-max(map(len, ENDINGS)), os.SEEK_END)
        if not file.read().endswith(ENDINGS):
            os.replace(path, f"{path[: -len(SPOOL)]}.previous{SPOOL}")
