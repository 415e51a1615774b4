"""Adds Recordings up, in bounded memory."""

import os

from selfprof._model.options import Options
from selfprof._model.pacing import breathe
from selfprof._model.recording import (
    Labels,
    NamedFrame,
    RawFrame,
    RawSample,
    Recording,
    Window,
    pack_stack,
    unpack_stack,
)
from selfprof._profiler import books
from selfprof._profiler.view import View

MAX_BYTES = 16 << 20
_BYTES_AN_ENTRY = 250  # besides its stack
_BYTES_A_FRAME = 300
_MAX_NOTICES = 16
_THINNED = "there were too many distinct stacks to keep: a fair choice of them stands for the rest"

_Key = tuple[bytes, Labels]
_Values = tuple[int, int, int]  # count, weight and wall time
_Totals = dict[_Key, _Values]


class Accumulator:
    """Not thread-safe. The sampler's frame lists come and go: what was added under earlier ones
    is kept in a list of our own, which holds only the frames in use."""

    def __init__(self, options: Options, max_bytes: int = MAX_BYTES) -> None:
        self._view = View(options)
        self._max_bytes = max_bytes
        self._window: Window | None = None
        self._frames: list[RawFrame] = []
        self._totals: _Totals = {}
        self._earlier_frames: list[RawFrame] = []
        self._earlier: _Totals = {}
        self._bytes = 0

    def add(self, recording: Recording) -> None:
        window, frames, samples = self._view.apply(recording)
        if frames is not self._frames and self._totals:
            self._archive()
        self._frames = frames
        totals = self._totals
        for stack, labels, count, weight, wall_ns, _, _ in samples:
            breathe()
            key = (stack, labels)
            known = totals.get(key)
            if known is None:
                totals[key] = (count, weight, wall_ns)
                self._bytes += len(stack) + _BYTES_AN_ENTRY
            else:
                totals[key] = (known[0] + count, known[1] + weight, known[2] + wall_ns)
        self._window = window if self._window is None else _joined(self._window, window)
        if self._bytes > self._max_bytes:
            self._shrink()

    def result(self) -> Recording | None:
        """Everything so far, balanced; None if nothing was ever added."""
        if self._window is None:
            return None
        frames, totals = self._combined() if self._earlier else (self._frames, self._totals)
        samples = []
        for key, values in list(totals.items()):
            breathe()
            samples.append(RawSample(*key, *values))
        recording = Recording(self._window, frames, samples)
        gap = self._window.total and self._window.total - books.weight_of(recording)
        return books.balance(recording, self._view.process_labels(), gap)

    def _combined(self) -> tuple[list[RawFrame], _Totals]:
        markers = (it for it in self._frames[:16] if isinstance(it, NamedFrame))
        numbers: dict[RawFrame, int] = {
            it: index for index, it in enumerate(dict.fromkeys(markers))
        }
        combined: _Totals = {}
        for frames, totals in (self._earlier_frames, self._earlier), (self._frames, self._totals):
            renumber = _Renumbering(frames, numbers).__getitem__
            for (stack, labels), values in list(totals.items()):
                breathe()
                key = (pack_stack(map(renumber, unpack_stack(stack))), labels)
                combined[key] = _sum(combined[key], values) if key in combined else values
        return list(numbers), combined

    def _archive(self) -> None:
        self._earlier_frames, self._earlier = self._combined()
        self._totals = {}
        self._measure()

    def _measure(self) -> None:
        stacks = [stack for totals in (self._earlier, self._totals) for stack, _ in totals]
        self._bytes = len(self._earlier_frames) * _BYTES_A_FRAME
        self._bytes += sum(map(len, stacks)) + len(stacks) * _BYTES_AN_ENTRY

    def _shrink(self) -> None:
        assert self._window
        for keep_labels in (True, True, False, False, False):
            if self._earlier:
                self._archive()
            if self._bytes < self._max_bytes * 0.7:
                return
            self._window = _joined(self._window, Window(0, "", "", "", 0, 0, 0, 0, (_THINNED,)))
            _thin(self._earlier or self._totals, keep_labels)
            self._measure()


class _Renumbering(dict[int, int]):
    def __init__(self, frames: list[RawFrame], numbers: dict[RawFrame, int]) -> None:
        self._frames, self._numbers = frames, numbers

    def __missing__(self, index: int) -> int:
        number = self[index] = self._numbers.setdefault(self._frames[index], len(self._numbers))
        return number


def _sum(first: _Values, second: _Values) -> _Values:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def _joined(first: Window, second: Window) -> Window:
    return first._replace(
        period=min(first.period, second.period or first.period),
        duration_ns=first.duration_ns + second.duration_ns,
        system_ns=first.system_ns + second.system_ns,
        total=first.total + second.total,
        notices=tuple(dict.fromkeys(first.notices + second.notices))[:_MAX_NOTICES],
    )


def _thin(totals: _Totals, keep_labels: bool) -> None:
    """Pair off the lighter entries. One of each pair gets the values of both, with a chance in
    proportion to its own: so the total stays exact, and every share stays right on average."""
    sizes = {key: max(values[1:]) for key, values in totals.items()}
    breathe()
    lightest = sorted(sizes, key=sizes.__getitem__)[: len(sizes) * 9 // 10 + 1]
    # The random module's state is the application's.
    chances = iter(memoryview(os.urandom(2 * len(lightest))).cast("H"))
    waiting: dict[object, _Key] = {}
    for key in lightest:
        breathe()
        if len(key[0]) <= 4:  # a marker, such as [lost], keeps its exact value
            continue
        group = (key[1] if keep_labels else None, totals[key][1] > 0)
        other = waiting.pop(group, None)
        if other is None:
            waiting[group] = key
            continue
        wins = next(chances) / 65536 * (sizes[key] + sizes[other]) < sizes[key]
        winner, loser = (key, other) if wins else (other, key)
        totals[winner] = _sum(totals[winner], totals.pop(loser))
