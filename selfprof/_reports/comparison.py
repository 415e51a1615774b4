"""Two profiles side by side, and which of their differences chance could explain."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

from selfprof._model.memory import bytes_per_sample
from selfprof._model.profile import (
    ALLOC_OBJECTS,
    ALLOC_SPACE,
    INUSE_OBJECTS,
    INUSE_SPACE,
    MEMORY_TYPES,
    SAMPLES,
    IndexedSample,
    ProfileData,
    ValueType,
)
from selfprof._reports.alignment import with_common_names
from selfprof._reports.folding import detail_of, fold
from selfprof._reports.groups import quantum_of
from selfprof._reports.origins import Origins
from selfprof._reports.resident import has_heap
from selfprof._reports.style import DEFAULT, Style
from selfprof._reports.view import (
    Cost,
    Function,
    Functions,
    Stack,
    costs,
    showing,
    shown_samples,
    shown_type,
)
from selfprof._reports.words import amount
from selfprof._support.errors import OptionError
from selfprof._support.pacing import paced

NOISE_SIGMAS = 3

_BYTES_OF = {ALLOC_OBJECTS: ALLOC_SPACE, INUSE_OBJECTS: INUSE_SPACE}


class Change(NamedTuple):
    old: float
    new: float
    noise: float  # the largest difference that is put down to chance

    @property
    def growth(self) -> float:
        return self.new - self.old

    @property
    def is_real(self) -> bool:
        return abs(self.growth) > self.noise


class FunctionChange(NamedTuple):
    function: Function
    own: Change
    total: Change


class Group(NamedTuple):
    """The samples that have one value of a label."""

    name: str
    change: Change  # in the cost of one request, if there are counts; else in the total
    counts: tuple[int, int] | None = None


class Side(NamedTuple):
    name: str  # of its file
    data: ProfileData  # shows the value that is compared, and has all its frames
    stacks: dict[Stack, int]
    quantum: float  # the value that one sample stands for
    scale: float = 1  # `stacks` and `quantum` have been multiplied by this
    variances: dict[Stack, int] | None = None  # where samples differ in weight
    weights: list[int] | None = None  # of the shown samples, if each has been scaled by itself
    skews: dict[Stack, int] | None = None  # third cumulants, if the sides' weights differ
    # A sample of this has its value before `scale`, then its variance and skew if those are known.
    folded: ProfileData | None = None

    @property
    def total(self) -> int:
        return sum(self.stacks.values())


class Comparison(NamedTuple):
    value_type: ValueType
    functions: list[Function]
    old: Side
    new: Side
    style: Style
    key: str = ""  # the label that `groups` are of
    groups: tuple[Group, ...] = ()  # the largest change beyond noise first
    notices: tuple[str, ...] = ()

    def change(self, old: int, new: int) -> Change:
        return poisson(old, new, self.old.quantum, self.new.quantum)

    def overall(self) -> Change:
        variance = sum(it.scale**2 * sum((it.variances or {}).values()) for it in self._sides)
        skew = sum(sum((it.skews or {}).values()) for it in self._sides)
        return self.judged(self.old.total, self.new.total, variance, skew)

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self.old, self.new

    def judged(self, old: int, new: int, variance: float, skew: float) -> Change:
        """Judge a change by the samples' own variance, if both profiles know theirs."""
        if self.old.variances is None or self.new.variances is None:
            return self.change(old, new)
        return _with_noise(old, new, variance, skew)

    def by_function(self) -> list[FunctionChange]:
        old = {cost.function: cost for cost in costs(self.old.stacks)}
        new = {cost.function: cost for cost in costs(self.new.stacks)}
        of_own, of_total = defaultdict[int, float](float), defaultdict[int, float](float)
        for side in self._sides:
            for cost in costs(side.variances or {}):
                of_own[cost.function] += side.scale**2 * cost.own
                of_total[cost.function] += side.scale**2 * cost.total
        skews = [{it.function: it for it in costs(side.skews or {})} for side in self._sides]
        changes = []
        for index in old | new:
            before, after = (side.get(index, Cost(index, 0, 0)) for side in (old, new))
            its = [it[index] for it in skews if index in it]
            own = self.judged(before.own, after.own, of_own[index], sum(it.own for it in its))
            total = self.judged(
                before.total, after.total, of_total[index], sum(it.total for it in its)
            )
            changes.append(FunctionChange(self.functions[index], own, total))
        return changes

    def describe(self, change: Change) -> str:
        unit = self.value_type.unit
        words = f"{amount(change.old, unit)} to {amount(change.new, unit)}"
        verdict = "" if change.is_real else ", within noise"
        return f"{words} ({relative(change)}{verdict})"


def poisson(old: float, new: float, old_quantum: float, new_quantum: float) -> Change:
    """Sample counts are taken as Poisson, with the mean that both sides together suggest."""
    variance = abs(old) * new_quantum + abs(new) * old_quantum
    return _with_noise(old, new, variance, variance * (new_quantum - old_quantum))


def _with_noise(old: float, new: float, variance: float, skew: float) -> Change:
    """`skew` is the third cumulant of the growth.

    The side whose samples weigh more comes out high by chance more often than a normal curve
    says. The first term of the Cornish-Fisher expansion allows for that.
    """
    lean = skew / variance * (1 if new > old else -1) if variance else 0
    allowance = (NOISE_SIGMAS**2 - 1) / 6 * max(lean, 0)
    return Change(old, new, NOISE_SIGMAS * sqrt(variance) + allowance)


def relative(change: Change) -> str:
    if not change.old:
        return "new" if change.new else "0%"
    return f"{change.growth / abs(change.old):+,.1%}" if change.new else "gone"


def compare(
    old: ProfileData,
    new: ProfileData,
    *,
    normalize: bool = False,
    names: tuple[str, str] = ("", ""),
    style: Style = DEFAULT,
) -> Comparison:
    """With `normalize`, the old profile is scaled to the total of the new, so shares compare."""
    old, new = with_common_names(old, new)
    value_type, origins = _common_type(old, new), Origins(style, old, new)
    functions, detail = Functions(origins), detail_of(style, old, new)

    def side(name: str, data: ProfileData) -> Side:
        data = showing(data, value_type)
        folded = fold(data, origins, detail)
        stacks = functions.stacks(folded.locations, shown_samples(folded), -1)
        if value_type not in MEMORY_TYPES or not has_heap(data):
            plain = [it._replace(values=it.values[-1:]) for it in paced(shown_samples(folded))]
            return Side(name, data, stacks, quantum_of(data), folded=folded._replace(samples=plain))
        spread = list(_with_variances(folded))
        variances = functions.stacks(folded.locations, spread, -1)
        uncertain = sum(abs(it.values[0]) for it in spread if it.values[-1])
        quantum = sum(variances.values()) / uncertain if uncertain else 1
        folded = folded._replace(samples=spread)
        return Side(name, data, stacks, quantum, variances=variances, folded=folded)

    before, after = map(side, names, (old, new))
    if normalize and before.total > 0 and after.total > 0:
        scale = after.total / before.total
        stacks = _scaled(before.stacks, scale)
        before = before._replace(stacks=stacks, quantum=before.quantum * scale, scale=scale)
    return Comparison(value_type, functions.all, before, after, style)


def _with_variances(data: ProfileData) -> Iterator[IndexedSample]:
    """The values of each become the shown one and its variance."""
    shown = shown_type(data)
    column = data.value_types.index(_BYTES_OF.get(shown, shown))
    for sample in data.samples:
        value, size = sample.values[-1], abs(sample.values[column])
        variance = value**2 * bytes_per_sample(sample.labels) // size if size else 0
        yield sample._replace(values=(value, variance))


def _scaled(stacks: dict[Stack, int], scale: float) -> dict[Stack, int]:
    """Rounds the running total, so that many small counts do not all round the same way."""
    scaled, exact, given = {}, 0, 0
    for stack, value in stacks.items():
        exact += value
        scaled[stack] = round(exact * scale) - given
        given += scaled[stack]
    return scaled


def _common_type(old: ProfileData, new: ProfileData) -> ValueType:
    common = [it for it in new.value_types if it in old.value_types]
    defaults = shown_type(old), shown_type(new)
    # Counts of unlike events, such as timer ticks and page faults, do not compare.
    if not common or (common == [SAMPLES] and SAMPLES not in defaults):
        first, second = ("/".join(it) for it in defaults)
        raise OptionError(f"cannot compare a profile of {first} with one of {second}")
    return common[-1]
