"""One value of a profile, by function: what every report starts from."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from selfprof._model import label_keys, markers
from selfprof._model.profile import WALL, Frame, IndexedSample, Location, ProfileData, ValueType
from selfprof._reports.folding import detail_of, fold
from selfprof._reports.origins import Origin, Origins, is_interpreter
from selfprof._reports.style import DEFAULT, Style
from selfprof._support.errors import FormatError
from selfprof._support.pacing import breathe
from selfprof._symbols import builtins

Stack = tuple[int, ...]
"""Indexes into a list of functions, root first."""

_PARKED = (label_keys.PARKED, "yes")


class Function(NamedTuple):
    name: str
    origin: Origin
    filename: str
    first_line: int
    library: str
    is_builtin: bool = False

    @property
    def place(self) -> str:
        """Where to find it, in short."""
        if self.is_builtin and is_interpreter(self.library):
            return "built-in"
        if self.filename and (self.origin != "native" or not self.library):
            name = self.filename.rpartition("/")[2]
            return f"{name}:{self.first_line}" if self.first_line else name
        library = self.library.rpartition("/")[2]
        return "" if self.name.lstrip("[").startswith(library) else library


class Functions:
    """Numbers the functions of one or more profiles. As in pprof, equal names are one function."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self.all: list[Function] = []
        self._by_name: dict[str, int] = {}

    def index(self, frame: Frame) -> int:
        index = self._by_name.setdefault(frame.name, len(self.all))
        if index == len(self.all):
            origin, is_builtin = self._origins(frame), frame.system_name == builtins.SYSTEM_NAME
            self.all.append(
                Function(
                    frame.name, origin, frame.filename, frame.first_line, frame.library, is_builtin
                )
            )
        return index

    def stacks(
        self, locations: list[Location], samples: Iterable[IndexedSample], column: int
    ) -> dict[Stack, int]:
        """The sum of one column of values for each distinct stack of functions."""
        outermost_first = []
        for location in locations:
            breathe()
            outermost_first.append([self.index(frame) for frame in reversed(location.frames)])
        sums: dict[Stack, int] = {}
        for sample in samples:
            breathe()
            if value := sample.values[column]:
                parts = map(outermost_first.__getitem__, reversed(sample.stack))
                stack = tuple(chain.from_iterable(parts))
                sums[stack] = sums.get(stack, 0) + value
        return sums


class View(NamedTuple):
    value_type: ValueType
    functions: list[Function]
    stacks: dict[Stack, int]
    total: int  # of absolute values, as in pprof: a difference of profiles has negative ones


def is_parked(sample: IndexedSample) -> bool:
    return _PARKED in sample.labels


def suspension_test(data: ProfileData) -> Callable[[IndexedSample], bool]:
    """Whether a sample is of a suspended task. Grouping puts other roots above its marker."""
    marks = {n for n, it in enumerate(data.locations) if it.frames[-1].name == markers.AWAITING}
    return lambda sample: bool(marks) and not marks.isdisjoint(sample.stack)


def shown_type(data: ProfileData) -> ValueType:
    if not data.value_types:
        raise FormatError("the profile has no sample types")
    return data.value_types[-1]


def showing(data: ProfileData, value_type: ValueType) -> ProfileData:
    """The same profile with another of its value types as the default."""
    if value_type == shown_type(data):
        return data
    columns = sorted(range(len(data.value_types)), key=lambda n: data.value_types[n] == value_type)
    reorder = itemgetter(*columns)
    samples = [sample._replace(values=reorder(sample.values)) for sample in data.samples]
    return data._replace(value_types=reorder(data.value_types), samples=samples)


def unparked(data: ProfileData) -> ProfileData:
    """The same profile with parked threads in view."""
    samples = [
        sample._replace(labels=tuple(pair for pair in sample.labels if pair != _PARKED))
        if is_parked(sample)
        else sample
        for sample in data.samples
    ]
    return data._replace(samples=samples)


def shown_samples(data: ProfileData) -> list[IndexedSample]:
    """Threads that only wait for work would drown a view of wall time, so they are left out."""
    if shown_type(data) != WALL:
        return data.samples
    shown = []
    for sample in data.samples:
        breathe()
        if not is_parked(sample):
            shown.append(sample)
    return shown


def total_of(samples: Iterable[IndexedSample], column: int) -> int:
    total = 0
    for sample in samples:
        breathe()
        total += abs(sample.values[column])
    return total


def view_of(data: ProfileData, style: Style = DEFAULT) -> View:
    """The profile's default value."""
    origins = Origins(style, data)
    return unfolded_view(fold(data, origins, detail_of(style, data)), origins)


def unfolded_view(data: ProfileData, origins: Origins) -> View:
    """Make a view of the frames as they stand, without folding any."""
    functions, samples = Functions(origins), shown_samples(data)
    stacks = functions.stacks(data.locations, samples, -1)
    return View(shown_type(data), functions.all, stacks, total_of(samples, -1))


class Cost(NamedTuple):
    function: int
    own: int  # as the leaf
    total: int  # anywhere in the stack, once however often it recurs


def costs(stacks: dict[Stack, int]) -> list[Cost]:
    """Every function that has a cost, the highest own cost first."""
    own: dict[int, int] = {}
    total: dict[int, int] = {}
    for stack, value in stacks.items():
        breathe()
        own[stack[-1]] = own.get(stack[-1], 0) + value
        for function in set(stack):
            total[function] = total.get(function, 0) + value
    found = [Cost(function, own.get(function, 0), value) for function, value in total.items()]
    found.sort(key=lambda cost: (-abs(cost.own), -abs(cost.total), cost.function))
    return [cost for cost in found if cost.own or cost.total]
