"""Keeps background work from holding the GIL for long.

Long loops call `breathe()`. It does nothing except on the thread that asked for it with
`pace_this_thread`, so `stop()` and the offline tools run at full speed.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from selfprof._support.system import thread, time

_SLICE_SECONDS = 0.0015
_LIGHT_ITEMS = 32

_Item = TypeVar("_Item")


class _Pace(thread._local):
    pause: Callable[[], object] | None = None
    always = False
    due = 0.0


_pace = _Pace()


def pace_this_thread(pause: Callable[[], object] | None, *, always: bool = False) -> None:
    """Make `breathe` call `pause`: once per slice, or `always`, and then before each item."""
    _pace.pause, _pace.always = pause, always


def breathe() -> None:
    """Let other threads run if this one's slice is over. Costs about 100 ns otherwise."""
    pause = _pace.pause
    if pause is not None and time.monotonic() >= _pace.due:
        pause()
        _pace.due = time.monotonic() + (0 if _pace.always else _SLICE_SECONDS)


def batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    """A few items at a time, with a `breathe` before each batch is taken."""
    rest, size = iter(items), 1 if _pace.always else _LIGHT_ITEMS
    breathe()
    while batch := list(islice(rest, size)):
        yield batch
        breathe()


def paced(items: Iterable[_Item]) -> Iterable[_Item]:
    """For a loop whose steps are so light that a `breathe` in each would show."""
    return chain.from_iterable(batches(items))
