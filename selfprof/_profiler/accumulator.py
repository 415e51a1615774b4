"""Adds Recordings up, in bounded memory."""

from collections.abc import Callable

from selfprof._model.recording import (
    NamedFrame,
    RawFrame,
    RawSample,
    Recording,
    Window,
    pack_stack,
    unpack_stack,
)
from selfprof._profiler import balance
from selfprof._profiler.totals import Tally
from selfprof._profiler.view import View
from selfprof._support.memo import Memo, numbering
from selfprof._support.options import Options
from selfprof._support.pacing import breathe, paced

MAX_BYTES = 16 << 20
_BYTES_A_FRAME = 300
_MAX_NOTICES = 16
_THINNED = "there were too many distinct stacks to keep: a fair choice of them stands for the rest"

_new = tuple.__new__


class Accumulator:
    """Not thread-safe. The sampler's frame lists come and go: what was added under earlier ones
    is kept in a list of our own, which holds only the frames in use."""

    def __init__(self, options: Options, max_bytes: int = MAX_BYTES) -> None:
        self._view = View(options)
        self._max_bytes = max_bytes
        self._window: Window | None = None
        self._frames: list[RawFrame] = []
        self._tally = Tally()
        self._earlier_frames: list[RawFrame] = []
        self._earlier = Tally()

    def add(self, recording: Recording) -> None:
        window, frames, samples = self._view.apply(recording)
        if frames is not self._frames and self._tally.totals:
            self._archive()
        self._frames = frames
        add = self._tally.add
        for sample in paced(samples):
            add(sample[:2], sample[2:5])
        self._window = window if self._window is None else _joined(self._window, window)
        if self._size_bytes() > self._max_bytes:
            self._shrink()

    def result(self) -> Recording | None:
        """Everything so far, balanced; None if nothing was ever added."""
        if self._window is None:
            return None
        frames, tally = self._combined() if self._earlier.totals else (self._frames, self._tally)
        samples = [_new(RawSample, key + values + (0, 0)) for key, values in tally.entries()]
        recording = Recording(self._window, frames, samples)
        gap = self._window.total and self._window.total - balance.weight_of(recording)
        return balance.balance(recording, self._view.process_labels(), gap)

    def _combined(self) -> tuple[list[RawFrame], Tally]:
        numbers: Memo[RawFrame, int] = numbering()
        for frame in self._frames[:16]:
            if isinstance(frame, NamedFrame):
                numbers[frame]  # the markers come first in every list
        combined = Tally()
        for frames, tally in (self._earlier_frames, self._earlier), (self._frames, self._tally):
            renumber = _renumbering(frames, numbers)
            for (stack, labels), values in tally.entries():
                breathe()
                combined.add((pack_stack(map(renumber, unpack_stack(stack))), labels), values)
        return list(numbers), combined

    def _archive(self) -> None:
        self._earlier_frames, self._earlier = self._combined()
        self._tally = Tally(self._tally.least)

    def _size_bytes(self) -> int:
        frames_bytes = len(self._earlier_frames) * _BYTES_A_FRAME
        return frames_bytes + self._earlier.size_bytes + self._tally.size_bytes

    def _shrink(self) -> None:
        assert self._window
        for keep_labels in (True, True, False, False, False):
            if self._earlier.totals:
                self._archive()
            if self._size_bytes() < self._max_bytes * 0.7:
                return
            self._window = _joined(self._window, Window(0, "", "", "", 0, 0, 0, 0, (_THINNED,)))
            if self._earlier.totals:
                self._earlier = self._earlier.thinned(keep_labels)
                self._tally = Tally(self._earlier.least)
            else:
                self._tally = self._tally.thinned(keep_labels)


def _renumbering(frames: list[RawFrame], numbers: Memo[RawFrame, int]) -> Callable[[int], int]:
    return Memo[int, int](lambda index: numbers[frames[index]]).__getitem__


def _joined(first: Window, second: Window) -> Window:
    return first._replace(
        period=min(first.period, second.period or first.period),
        duration_ns=first.duration_ns + second.duration_ns,
        system_ns=first.system_ns + second.system_ns,
        total=first.total + second.total,
        notices=tuple(dict.fromkeys(first.notices + second.notices))[:_MAX_NOTICES],
    )
