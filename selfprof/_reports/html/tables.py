"""The page's functions, frames, stacks and labels.

Whatever grows with the number of samples is a column of numbers, little-endian, deflated and in
base64, which a browser turns into a typed array without parsing.
"""

import zlib
from array import array
from base64 import b64encode
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from selfprof._model import markers
from selfprof._model.profile import Frame, ProfileData
from selfprof._reports.folding import ABOUT_NATIVE
from selfprof._reports.lines import is_telling
from selfprof._reports.origins import Origins
from selfprof._reports.source import excerpts
from selfprof._reports.view import Function, Functions
from selfprof._reports.words import printable
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe, paced
from selfprof._support.text import Labels

_FRAME_BYTES = 4
_MAX_LINE = (1 << 32) - 1
_OUTSIDE = "[outside your code]"

_Place = Callable[[Frame], tuple[str, int]]  # the file and the line to show a frame at
_OWN_PLACE: _Place = attrgetter("filename", "line")


def packed(numbers: "array[Any]") -> str:
    return b64encode(zlib.compress(numbers, 1)).decode()


class Tables:
    """Samples refer to stacks and label sets, stacks to frames, frames to functions and files."""

    def __init__(self, origins: Origins) -> None:
        self._functions = Functions(origins)
        self._files: Memo[str, int] = numbering()
        self._frames: Memo[tuple[int, int, int], int] = numbering()  # function, file and line
        self._label_sets: Memo[Labels, int] = numbering()
        self._sample_labels = array("I")
        self._folded, self._all = _Stacks(), _Stacks()
        self._spare_frames = {  # for the stacks that the page makes itself
            key: self._frame_number(Frame(name, "marker"), _OWN_PLACE)
            for key, name in (("outside", _OUTSIDE), ("noPython", markers.NO_PYTHON))
        }

    def add(self, folded: ProfileData, whole: ProfileData, place: _Place = _OWN_PLACE) -> None:
        """One profile, at both levels of detail. `folded` has the locations of both.

        Only those in use are taken: what a filter dropped must not be in the file.
        """

        def numbers(index: int) -> bytes:
            frames = reversed(folded.locations[index].frames)
            return array("I", [self._frame_number(it, place) for it in frames]).tobytes()

        frames_of = Memo(numbers).__getitem__
        for short, full in zip(folded.samples, whole.samples, strict=True):
            breathe()
            self._folded.add(stack := b"".join(map(frames_of, reversed(short.stack))))
            if short is not full:
                stack = b"".join(map(frames_of, reversed(full.stack)))
            self._all.add(stack)
            self._sample_labels.append(self._label_sets[full.labels])

    def _frame_number(self, frame: Frame, place: _Place) -> int:
        filename, line = place(frame)
        line = line if 0 <= line <= _MAX_LINE else 0
        return self._frames[self._functions.index(frame), self._files[filename], line]

    def has_own_code(self) -> bool:
        return any(it.origin == "user" for it in self._functions.all)

    def packed(self, source_start_ns: int | None) -> dict[str, Any]:
        """Source is read if the profile's start is given, which tells a file that has changed."""
        frames = array("I")
        for frame in self._frames:
            breathe()
            frames.extend(frame)
        label_sets = []
        for labels in self._label_sets:
            breathe()
            label_sets.append([(printable(key), printable(str(value))) for key, value in labels])
        is_narrow = len(self._frames) <= 1 << 16
        levels = {"folded": self._folded.packed(is_narrow)}
        if not self._all.equals(self._folded):
            levels["all"] = self._all.packed(is_narrow)
        return {
            "functions": list(map(_function, paced(self._functions.all))),
            "files": list(map(printable, self._files)),
            "sources": {} if source_start_ns is None else self._sources(source_start_ns),
            "labelSets": label_sets,
            "frames": packed(frames),
            "spareFrames": self._spare_frames,
            "sampleLabels": packed(self._sample_labels),
            "levels": levels,
            "restsAreNarrow": is_narrow,
        }

    def _sources(self, start_ns: int) -> dict[int, Any]:
        names = list(self._files)
        wanted: dict[str, set[int]] = {}
        for _, file, line in self._frames:
            breathe()
            if line:
                wanted.setdefault(names[file], set()).add(line)
        found = excerpts(wanted, start_ns)
        return {self._files[name]: excerpt._asdict() for name, excerpt in found.items()}


def _function(it: Function) -> tuple[object, ...]:
    is_native = it.origin in ("native", "kernel") or it.name in ABOUT_NATIVE
    texts = map(printable, (it.name, it.origin, it.place, it.filename, it.library))
    return (*texts, int(is_telling(it.name, it.origin)), int(is_native))


class _Stacks:
    """The stack of each sample. A stack is the bytes of its frames' numbers, root first."""

    def __init__(self) -> None:
        self._numbers: Memo[bytes, int] = numbering()
        self._of_samples = array("I")

    def add(self, stack: bytes) -> None:
        self._of_samples.append(self._numbers[stack])

    def equals(self, other: "_Stacks") -> bool:
        return self._of_samples == other._of_samples and self._numbers == other._numbers

    def packed(self, is_narrow: bool) -> dict[str, Any]:
        """Pack the stacks in sorted order, each without the callers that the one before has too."""
        lengths, shared, rests = array("I"), array("I"), array("I")
        renumbered, previous = [0] * len(self._numbers), b""
        for number, stack in enumerate(sorted(self._numbers)):
            breathe()
            renumbered[self._numbers[stack]] = number
            lengths.append(len(stack) // _FRAME_BYTES)
            shared.append(_common_bytes(previous, stack) // _FRAME_BYTES)
            rests.frombytes(stack[shared[-1] * _FRAME_BYTES :])
            previous = stack
        return {
            "sampleStacks": packed(array("I", map(renumbered.__getitem__, self._of_samples))),
            "lengths": packed(lengths),
            "shared": packed(shared),
            "rests": packed(array("H", rests.tobytes())[::2] if is_narrow else rests),
        }


def _common_bytes(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    differing_bits = (int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])).bit_length()
    return size - (differing_bits + 7) // 8
