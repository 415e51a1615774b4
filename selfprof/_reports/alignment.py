"""Finds old code in a new profile, when edits have moved it."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise

from selfprof._model import operations
from selfprof._model.profile import Frame, ProfileData

LANDMARK_SAMPLES = 3  # a call with fewer may have been missed elsewhere by chance

# What is added to the name of a lambda, or of a function that shares its name with another.
_PLACE_IN_NAME = re.compile(r"(?::\d+| \(.*:\d+\))\Z")


def with_common_names(old: ProfileData, new: ProfileData) -> tuple[ProfileData, ProfileData]:
    """A function whose name holds its line must not count as new because that line has moved."""
    before, after = (
        {it.name for location in data.locations for it in location.frames if it.kind == "python"}
        for data in (old, new)
    )
    gone, come = (
        {_PLACE_IN_NAME.sub("", it) for it in names} for names in (before - after, after - before)
    )
    moved = gone & come
    names = {it: base for it in before ^ after if (base := _PLACE_IN_NAME.sub("", it)) in moved}
    if not names:
        return old, new

    def renamed(frame: Frame) -> Frame:
        return frame._replace(name=names.get(frame.name, frame.name))

    return operations.rewrite(old, renamed), operations.rewrite(new, renamed)


class Lines:
    """Tells where the lines of the old profile are now, though the old source is not at hand.

    Landmarks are a function's start, and each line that is its only call of some function in
    both profiles. Any other line has moved as far as the landmark above it.
    """

    def __init__(self, old: ProfileData, new: ProfileData, min_value: float) -> None:
        """A call that costs less than `min_value` may have been missed elsewhere by chance."""
        self._starts: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        for location in new.locations:
            for frame in location.frames:
                self._starts[frame.name].add((frame.filename, frame.first_line))
        before, after = _only_calls(old, min_value), _only_calls(new, min_value)
        self._landmarks: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for call in sorted(before.keys() & after.keys(), key=lambda it: (before[it], it)):
            self._landmarks[call[0]].append((before[call], after[call] - before[call]))

    def place(self, frame: Frame) -> tuple[str, int]:
        """The file and the line."""
        starts = self._starts[frame.name]
        if not frame.line or (len(starts) > 1 and (frame.filename, frame.first_line) in starts):
            return frame.filename, frame.line
        if len(starts) != 1:  # no file has this name, so it gets no source, which would be the new
            return f"{frame.filename} (old)", frame.line
        ((filename, first_line),) = starts
        landmarks = self._landmarks[frame.name]
        above = bisect_right(landmarks, frame.line, key=lambda it: it[0])
        shift = landmarks[above - 1][1] if above else first_line - frame.first_line
        return filename, frame.line + shift


def _only_calls(data: ProfileData, min_value: float) -> dict[tuple[str, str], int]:
    """The line of each pair of caller and callee that has only one."""
    values: dict[tuple[int, int], int] = {}
    for sample in data.samples:
        for pair in pairwise(sample.stack):
            values[pair] = values.get(pair, 0) + abs(sample.values[-1])
    calls: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for (inner, outer), value in values.items():
        caller, callee = data.locations[outer].frames[0], data.locations[inner].frames[-1]
        if caller.line:
            calls[caller.name, callee.name][caller.line] += value
    return {
        call: next(iter(lines))
        for call, lines in calls.items()
        if len(lines) == 1 and lines.total() >= min_value
    }
