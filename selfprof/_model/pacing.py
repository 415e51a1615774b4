"""Keeps background work from holding the GIL for long.

Long loops call `breathe()`. It does nothing except on the thread that asked for it with
`pace_this_thread`, so `stop()` and the offline tools run at full speed.
"""

from _thread import _local
from collections.abc import Callable
from time import monotonic

_SLICE_SECONDS = 0.001


class _Pace(_local):
    pause: Callable[[], object] | None = None
    due = 0.0


_pace = _Pace()


def pace_this_thread(pause: Callable[[], object]) -> None:
    """Make `breathe` call `pause`, which releases the GIL for a moment, once per slice."""
    _pace.pause = pause


def breathe() -> None:
    """Let other threads run if this one's slice is over. Costs about 100 ns otherwise."""
    pause = _pace.pause
    if pause is not None and monotonic() >= _pace.due:
        pause()
        _pace.due = monotonic() + _SLICE_SECONDS
