"""Tells us just before the process ends in a way that runs no exit function.

Those ways are `os._exit`, `os.exec*`, and a deadly signal that the process sends to itself, as
uvicorn does after its graceful shutdown. Only the launchers install these patches.
"""

import _signal  # type: ignore[import-not-found]
import os
import posix
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from posix import access, getpid
from types import ModuleType
from typing import Any

from selfprof._support import system

_DEADLY = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)

_listeners: list[tuple[Callable[[str], None], Callable[[], None] | None]] = []


def watch(finish: Callable[[str], None], resume: Callable[[], None] | None = None) -> None:
    """Call `finish` just before such an end, and `resume` if the process is still there after it.

    `finish` gets the name of the function that is being called.
    Later listeners are called first. Forked children inherit them.
    """
    if not _listeners:
        _patch("_exit", (os, posix), lambda status: isinstance(status, int))
        _patch("execv", (os, posix), _is_runnable)
        _patch("execve", (os, posix), _is_runnable)
        _patch("kill", (os, posix), lambda pid, number: pid == getpid() and _kills(number))
        _patch("raise_signal", (signal, _signal), _kills)
    _listeners.append((finish, resume))


def _is_runnable(path: Any, *_: object, **__: object) -> bool:
    """`os.execvp` tries each directory of PATH in turn."""
    return isinstance(path, int) or access(path, os.X_OK)


def _kills(number: int) -> bool:
    is_spared = getpid() == 1 or number in _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    return number in _DEADLY and _signal.getsignal(number) == _signal.SIG_DFL and not is_spared


class _Watched:
    """Like the built-in that it wraps, it can be pickled and does not become a method."""

    def __init__(self, function: Callable[..., Any], is_the_end: Callable[..., bool]) -> None:
        update_wrapper(self, function)
        self._function, self._is_the_end = function, is_the_end

    def __reduce__(self) -> str:
        return self._function.__name__

    def __repr__(self) -> str:
        return repr(self._function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        told = []
        with suppress(Exception):  # the function itself complains of bad arguments
            told = _listeners[::-1] if self._is_the_end(*arguments, **keywords) else []
        for finish, _ in told:
            with suppress(BaseException):  # even Ctrl-C must not turn os._exit into an exception
                finish(self._function.__name__)
        try:
            return self._function(*arguments, **keywords)
        finally:
            for _, resume in told:
                if resume:
                    resume()


def _patch(name: str, modules: tuple[ModuleType, ...], is_the_end: Callable[..., bool]) -> None:
    function = getattr(modules[0], name)
    watched = _Watched(function, is_the_end)
    for module in modules:
        setattr(module, name, watched)
    if function in os.supports_fd:
        os.supports_fd.add(watched)


class _LastWord:
    """Python drops its fork hooks after all modules, so this is destroyed late in its shutdown.

    By then there are no globals or built-ins to rely on: it holds all that it needs.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern, self._error = pattern, OSError
        self._flags = system.os.O_CREAT | system.os.O_WRONLY
        self._open, self._close = system.os.open, system.os.close
        self._getpid, self._clock = system.os.getpid, system.time.process_time_ns

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        try:
            name = self._pattern % (self._getpid(), self._clock())
            self._close(self._open(name, self._flags, 0o600))
        except self._error:
            pass


def leave_final_clock(pattern: str) -> None:
    """As Python shuts down, make the empty file `pattern % (pid, CPU nanoseconds)`, if possible."""
    os.register_at_fork(after_in_child=_LastWord(pattern))
