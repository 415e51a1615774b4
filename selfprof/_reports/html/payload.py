"""What the page is given. scripts/profile.js reads it.

Texts are JSON, and printable. Whatever grows with the number of samples is a column of numbers,
little-endian, deflated and in base64, which a browser turns into a typed array without parsing.
"""

import zlib
from array import array
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from selfprof._formats.tracks import is_timed
from selfprof._model.profile import SAMPLES, IndexedSample, Location, ProfileData, ValueType
from selfprof._reports.comparison import NOISE_SIGMAS, Comparison
from selfprof._reports.origins import Origins
from selfprof._reports.source import excerpts
from selfprof._reports.style import DEFAULT
from selfprof._reports.summary import comparison_notices, summarize
from selfprof._reports.view import Functions, shown_samples, shown_type
from selfprof._reports.words import NANOSECONDS, printable
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe
from selfprof._support.text import Labels

_FRAME_BYTES = 4
_MAX_LINE = (1 << 32) - 1


def of_profile(data: ProfileData, source: bool) -> dict[str, Any]:
    summary, tables = summarize(data), _Tables(Origins(DEFAULT, data))
    tables.add(data.locations, data.samples)
    measures = [
        _measure(value_type, _column(data.samples, column))
        for column, value_type in enumerate(data.value_types)
        if value_type != SAMPLES or value_type == shown_type(data)
    ]
    return {
        "title": summary.title,
        "facts": summary.facts,
        "splits": {"CPU": summary.cpu_split, "Wall": summary.wall_split},
        "notices": summary.notices,
        "measures": measures,
        "timeline": _timeline(data),
        **tables.packed(data if source else None),
    }


def of_comparison(comparison: Comparison, source: bool) -> dict[str, Any]:
    """The samples of both sides in one table: each has a value on its own side only."""
    old, new, tables = (
        comparison.old,
        comparison.new,
        _Tables(Origins(DEFAULT, comparison.old.data, comparison.new.data)),
    )
    old_samples, new_samples = shown_samples(old.data), shown_samples(new.data)
    tables.add(new.data.locations, new_samples)  # first, so that functions have their new lines
    tables.add(old.data.locations, old_samples)
    values = _column(new_samples, -1) + array("d", [0]) * len(old_samples)
    baseline = array("d", [0]) * len(new_samples) + _column(old_samples, -1, old.scale)
    before, after = summarize(old.data), summarize(new.data)
    return {
        "title": after.title,
        "facts": [f"old: {', '.join(before.facts)}", f"new: {', '.join(after.facts)}"],
        "splits": {"Old CPU": before.cpu_split, "New CPU": after.cpu_split},
        "notices": comparison_notices(comparison),
        "measures": [_measure(comparison.value_type, values)],
        "comparison": {
            "baseline": _packed(baseline),
            "oldQuantum": old.quantum,
            "newQuantum": new.quantum,
            "sigmas": NOISE_SIGMAS,
        },
        **tables.packed(new.data if source else None),
    }


class _Tables:
    """Samples refer to stacks and label sets, stacks to frames, frames to functions and files."""

    def __init__(self, origins: Origins) -> None:
        self._functions = Functions(origins)
        self._files: Memo[str, int] = numbering()
        self._frames: Memo[tuple[int, int, int], int] = numbering()  # function, file and line
        self._stacks: Memo[bytes, int] = numbering()  # of frames, root first
        self._label_sets: Memo[Labels, int] = numbering()
        self._sample_stacks = array("I")
        self._sample_labels = array("I")

    def add(self, locations: list[Location], samples: list[IndexedSample]) -> None:
        """Only locations in use are taken: what a filter dropped must not be in the file."""
        frames_of = Memo[int, bytes](lambda index: self._frame_numbers(locations[index]))
        for sample in samples:
            breathe()
            stack = b"".join(map(frames_of.__getitem__, reversed(sample.stack)))
            self._sample_stacks.append(self._stacks[stack])
            self._sample_labels.append(self._label_sets[sample.labels])

    def _frame_numbers(self, location: Location) -> bytes:
        numbers = array("I")
        for frame in reversed(location.frames):
            line = frame.line if 0 <= frame.line <= _MAX_LINE else 0
            key = (self._functions.index(frame), self._files[frame.filename], line)
            numbers.append(self._frames[key])
        return numbers.tobytes()

    def packed(self, with_source_of: ProfileData | None) -> dict[str, Any]:
        functions = []
        for it in self._functions.all:
            breathe()
            path = printable(it.filename or it.library)
            functions.append((printable(it.name), it.origin, printable(it.place), path))
        frames = array("I")
        for frame in self._frames:
            breathe()
            frames.extend(frame)
        label_sets = []
        for labels in self._label_sets:
            breathe()
            label_sets.append([(printable(key), printable(str(value))) for key, value in labels])
        return {
            "functions": functions,
            "files": list(map(printable, self._files)),
            "sources": self._sources(with_source_of) if with_source_of else {},
            "labelSets": label_sets,
            "frames": _packed(frames),
            "sampleLabels": _packed(self._sample_labels),
            **self._packed_stacks(),
        }

    def _packed_stacks(self) -> dict[str, Any]:
        """In sorted order, each without the callers that it shares with the one before."""
        lengths, shared, rests = array("I"), array("I"), array("I")
        renumbered, previous = [0] * len(self._stacks), b""
        for number, stack in enumerate(sorted(self._stacks)):
            breathe()
            renumbered[self._stacks[stack]] = number
            lengths.append(len(stack) // _FRAME_BYTES)
            shared.append(_common_bytes(previous, stack) // _FRAME_BYTES)
            rests.frombytes(stack[shared[-1] * _FRAME_BYTES :])
            previous = stack
        is_narrow = len(self._frames) <= 1 << 16
        return {
            "sampleStacks": _packed(array("I", map(renumbered.__getitem__, self._sample_stacks))),
            "stackLengths": _packed(lengths),
            "stackShared": _packed(shared),
            "stackRests": _packed(array("H", rests.tobytes())[::2] if is_narrow else rests),
            "restsAreNarrow": is_narrow,
        }

    def _sources(self, data: ProfileData) -> dict[int, Any]:
        names = list(self._files)
        wanted: dict[str, set[int]] = {}
        for _, file, line in self._frames:
            breathe()
            if line:
                wanted.setdefault(names[file], set()).add(line)
        found = excerpts(wanted, data.start_ns)
        return {self._files[name]: excerpt._asdict() for name, excerpt in found.items()}


def _common_bytes(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    differing_bits = (int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])).bit_length()
    return size - (differing_bits + 7) // 8


def _measure(value_type: ValueType, values: "array[float]") -> dict[str, Any]:
    name, unit = value_type
    return {
        "name": printable(name),
        "unit": printable(unit),
        "nanoseconds": NANOSECONDS.get(unit, 0),
        "values": _packed(values),
    }


def _column(samples: Sequence[IndexedSample], column: int, scale: float = 1) -> "array[float]":
    values = array("d")
    for sample in samples:
        breathe()
        values.append(sample.values[column] * scale)
    return values


def _timeline(data: ProfileData) -> dict[str, Any] | None:
    """In seconds from the start, as `selfprof report --since` counts them."""
    if not is_timed(data):
        return None
    start_ns = min(data.start_ns or 1 << 63, min(sample.time_ns for sample in data.samples))
    times = array("d")
    for sample in data.samples:
        breathe()
        times.append((sample.time_ns - start_ns) / 1e9)
    return {"seconds": max(max(times), 0.001), "times": _packed(times)}


def _packed(numbers: "array[Any]") -> str:
    return b64encode(zlib.compress(numbers, 1)).decode()
