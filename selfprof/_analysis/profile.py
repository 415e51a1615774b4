"""The public Profile."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from selfprof._analysis.encoding import encoder_for
from selfprof._formats.files import write_atomically
from selfprof._formats.suffixes import suffix_of
from selfprof._model import label_keys, requests
from selfprof._model.operations import rewrite, select
from selfprof._model.profile import CPU, SAMPLES, WALL, Frame, ProfileData, ValueType
from selfprof._support.errors import OptionError
from selfprof._support.text import valid_text

_MAX_CACHED_FRAMES = 1_000_000


class Sample(NamedTuple):
    """One stack and what was measured in it."""

    frames: tuple[Frame, ...]  # leaf first
    labels: dict[str, str | int]
    count: int  # type: ignore[assignment]  # hides tuple.count
    cpu_ns: int
    wall_ns: int  # 0 unless the mode was "wall"
    time_ns: int  # Unix time; 0 where samples have been added up
    values: dict[str, int]  # every sample type by its name, such as "page-faults"


class Profile:
    """Symbolized samples, from `stop()`, `snapshot()`, `load()` or `merge()`. Never changes."""

    def __init__(self, data: ProfileData | Callable[[], ProfileData]) -> None:
        self._source = data

    @cached_property
    def _data(self) -> ProfileData:
        source = self._source
        self._source = data = source() if callable(source) else source
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (self._data,)

    @property
    def cpu_ns(self) -> int:
        """The CPU time of all samples."""
        return self._total(CPU)

    @property
    def wall_ns(self) -> int:
        """The wall time of all samples, added over threads; 0 unless the mode was "wall"."""
        return self._total(WALL)

    @property
    def duration_ns(self) -> int:
        """How long sampling went on. Merging adds durations."""
        return self._data.duration_ns

    @property
    def notices(self) -> tuple[str, ...]:
        """What a reader should know, such as that a spool was cut short."""
        return self._data.notices

    @property
    def requests(self) -> dict[str, int]:
        """How many requests of each endpoint, and runs of each task, have ended."""
        return dict(
            sum((requests.by_value(self._data, key) for key in label_keys.OF_REQUESTS), Counter())
        )

    def samples(self) -> Iterator[Sample]:
        """The samples, with their frames and labels."""
        return resolve_samples(self._data)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a file, in the format that the suffix of `path` names."""
        name = path_argument(path)
        write_atomically(name, encoder_for(suffix_of(name))(self._data))

    def filter(
        self,
        *,
        focus: str | None = None,
        ignore: str | None = None,
        hide: str | None = None,
        labels: Mapping[str, object] | None = None,
    ) -> "Profile":
        """A profile of some of the samples.

        It keeps stacks with a frame that matches `focus` and none that matches `ignore`. Frames
        that match `hide` give their time to their callers. The three are regular expressions,
        searched for in function names, source files and libraries. `labels` maps each key to the
        wanted value, or to a list of them.
        """
        wanted = labels_argument(labels)
        return Profile(select(self._data, focus=focus, ignore=ignore, hide=hide, labels=wanted))

    def rewrite(self, function: Callable[[Frame], Frame | None]) -> "Profile":
        """A profile with each frame replaced by `function(frame)`.

        Return `frame._replace(name=...)` to rename it, or None to give its time to its caller.
        """
        if not callable(function):
            raise OptionError(f"rewrite() takes a function of one frame, not {function!r:.80}")
        return Profile(rewrite(self._data, lambda frame: _checked(function(frame))))

    def __str__(self) -> str:
        from selfprof._reports import terminal, text  # a process that only spools does without

        return text.render(self._data, color=terminal.wants_color(sys.stdout))

    def __repr__(self) -> str:
        name, unit = shown = self._data.value_types[-1]
        total = self._total(shown)
        amount = f"{total / 1e9:.2f} s" if unit == "nanoseconds" else f"{total:,}"
        return f"<selfprof.Profile: {amount} {name} over {self._data.covered_ns / 1e9:.2f} s>"

    def _repr_html_(self) -> str:
        from selfprof._reports import html

        return html.embed(self._data)

    def _total(self, value_type: ValueType) -> int:
        if value_type not in self._data.value_types:
            return 0
        column = self._data.value_types.index(value_type)
        return sum(sample.values[column] for sample in self._data.samples)


def path_argument(path: str | os.PathLike[str]) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        name = ""
    if not name or "\0" in name:
        raise OptionError(f"expected the path of a file, not {path!r:.80}")
    return name


def labels_argument(labels: Mapping[str, object] | None) -> dict[str, object]:
    if labels is not None and not isinstance(labels, Mapping):
        raise OptionError(f"labels must be a dict of wanted values, not {labels!r:.80}")
    return dict(labels or {})


def resolve_samples(data: ProfileData) -> Iterator[Sample]:
    types = data.value_types
    names = [name for name, _ in types]
    count, cpu, wall = (types.index(it) if it in types else -1 for it in (SAMPLES, CPU, WALL))
    stacks: dict[tuple[int, ...], tuple[Frame, ...]] = {}
    cached = 0
    for stack, labels, values, time_ns in data.samples:
        frames = stacks.get(stack)
        if frames is None:
            frames = tuple([frame for index in stack for frame in data.locations[index].frames])
            if cached < _MAX_CACHED_FRAMES:
                stacks[stack] = frames
                cached += len(frames)
        by_name = dict(zip(names, values, strict=True))
        values = (*values, 0)  # a type that the profile lacks is at -1
        yield Sample(
            frames, dict(labels), values[count], values[cpu], values[wall], time_ns, by_name
        )


def _checked(frame: object) -> Frame | None:
    """Fail where the mistake is, and not later inside a writer."""
    if frame is None:
        return None
    if (
        not isinstance(frame, Frame)
        or frame.kind not in ("python", "native", "kernel", "marker")
        or not all(map(isinstance, frame, (str, str, str, int, int, str, str)))
    ):
        raise OptionError(f"the function must return a valid Frame or None, not {frame!r:.200}")
    return frame._replace(name=valid_text(frame.name), filename=valid_text(frame.filename))
