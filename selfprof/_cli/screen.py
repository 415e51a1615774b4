"""A whole terminal to draw on, given back as it was."""

import os
import select
import signal
import sys
import termios
import time
import tty
from types import FrameType
from typing import Any, Self

from selfprof._reports import terminal

_ENTER = "\x1b[?1049h\x1b[?25l"  # the alternate screen, without a cursor
_LEAVE = "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_RIGHT, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_DEFAULT_HEIGHT = 24


class Screen:
    """Keys are read only if standard input is a terminal too."""

    def __init__(self) -> None:
        self._modes: list[Any] | None = None
        self._handlers: dict[int, Any] = {}
        self.visits = 0  # after a suspension this grows, and the screen is blank

    def __enter__(self) -> Self:
        self._handlers = {
            signal.SIGTERM: signal.signal(signal.SIGTERM, _exit),
            signal.SIGTSTP: signal.signal(signal.SIGTSTP, self._suspend),
        }
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._give_back()

    @property
    def height(self) -> int:
        return os.get_terminal_size(sys.stdout.fileno()).lines or _DEFAULT_HEIGHT

    def draw(self, lines: list[str]) -> None:
        # Clearing comes first: after a full line, it would take the last character with it.
        text = "\n".join(_CLEAR_RIGHT + line for line in lines[: self.height - 1])
        _write(_HOME + terminal.encodable(text, sys.stdout) + "\n" + _CLEAR_BELOW)

    def key(self, seconds: float) -> str:
        """The next key, or "" if none is pressed in that time."""
        if self._modes is None:
            time.sleep(seconds)
        elif select.select([sys.stdin], [], [], seconds)[0]:
            return os.read(sys.stdin.fileno(), 1).decode("latin-1") or "q"  # it was hung up
        return ""

    def _take(self) -> None:
        if terminal.is_terminal(sys.stdin):
            self._modes = termios.tcgetattr(sys.stdin)
            tty.setcbreak(sys.stdin)
        _write(_ENTER)
        self.visits += 1

    def _give_back(self) -> None:
        _write(_LEAVE)
        if self._modes is not None:
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._modes)

    def _suspend(self, *_: object) -> None:
        self._give_back()
        signal.raise_signal(signal.SIGSTOP)
        self._take()


def _exit(number: int, _: FrameType | None) -> None:
    sys.exit(128 + number)


def _write(text: str) -> None:
    # Unbuffered, since a signal handler may write while a buffered write is under way.
    content = text.encode(sys.stdout.encoding, "replace")
    while content:
        content = content[os.write(sys.stdout.fileno(), content) :]
