"""Tells us when Python code sets a handler for one of our signals, or blocks one.

A new handler would get the next sample's signal: Celery's workers set one that exits. A blocked
signal would stay pending, for `sigwait` to pass on or for the program that follows an `exec`.
"""

import _signal  # type: ignore[import-not-found]  # the functions of `signal` call this
from collections.abc import Callable, Iterable
from functools import wraps


def watch(
    hand_over: Callable[[object, Callable[[], object]], object],
    on_mask: Callable[[set[int]], None],
) -> None:
    """From now on `signal.signal` calls `hand_over(number, install)`, and `on_mask` gets the
    signals that a thread has just blocked or unblocked."""
    install, set_mask = _signal.signal, _signal.pthread_sigmask

    @wraps(install)
    def signal(number: object, handler: object, /) -> object:
        return hand_over(number, lambda: install(number, handler))

    @wraps(set_mask)
    def pthread_sigmask(how: int, mask: Iterable[int], /) -> set[int]:
        before: set[int] = set_mask(how, mask)
        on_mask(before ^ set_mask(_signal.SIG_BLOCK, ()))
        return before

    _signal.signal, _signal.pthread_sigmask = signal, pthread_sigmask
