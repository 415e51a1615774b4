"""One line on the terminal that says what is taking long."""

import sys
import threading
import time
from typing import Self

from selfprof._reports import terminal
from selfprof._reports.words import printable, shorten

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.2
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """`with Progress("Reading") as progress:` shows nothing for quick work, or in a pipe.

    The work needs no hooks, since a thread draws the line. `progress.say()` changes its words.
    """

    def __init__(self, message: str) -> None:
        self._message = message
        self._stream = sys.stderr
        self._done = threading.Event()
        self._thread: threading.Thread | None = None

    def say(self, message: str) -> None:
        self._message = message

    def __enter__(self) -> Self:
        if terminal.is_capable(self._stream):
            thread = threading.Thread(target=self._draw, name="selfprof-progress", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the interpreter is shutting down, or out of threads
                return self
            self._thread = thread
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread is not None:
            self._thread.join()

    def _draw(self) -> None:
        started = time.monotonic()
        if self._done.wait(_QUIET_SECONDS):
            return
        try:
            while True:
                line = f"{printable(self._message)} … {time.monotonic() - started:.0f} s"
                self._write(shorten(line, terminal.width_of(self._stream) - 1))
                if self._done.wait(_REDRAW_SECONDS):
                    break
            self._write("")
        except (OSError, ValueError):  # the terminal is gone; the work goes on
            return

    def _write(self, line: str) -> None:
        self._stream.write(_CLEAR_LINE + terminal.encodable(line, self._stream))
        self._stream.flush()
