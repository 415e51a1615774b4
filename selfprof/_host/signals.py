"""Hears of it before Python code sets a handler for one of our signals.

Otherwise the next sample would reach that handler, or kill the process. Celery's workers, for one,
set a handler that exits.
"""

import _signal  # type: ignore[import-not-found]  # `signal.signal` calls this
from collections.abc import Callable
from functools import wraps


def watch(hand_over: Callable[[object, Callable[[], object]], object]) -> None:
    """From now on `signal.signal` calls `hand_over(number, install)`."""
    install = _signal.signal

    @wraps(install)
    def signal(number: object, handler: object, /) -> object:
        return hand_over(number, lambda: install(number, handler))

    _signal.signal = signal
