"""Two profiles side by side for each value of a label: by the request, where those are counted."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf

from selfprof._model import requests
from selfprof._reports.comparison import Comparison, Group, Side, poisson
from selfprof._reports.folding import detail_of, fold
from selfprof._reports.groups import has_cost_per_request, sums_by, values_of
from selfprof._reports.origins import Origins
from selfprof._reports.view import Functions, shown_samples
from selfprof._reports.words import counted


def with_groups(found: Comparison, key: str, *, by_request: bool) -> Comparison:
    """The profiles of `found` must have been grouped by the key."""
    found = found._replace(key=key)
    old, new = (requests.by_value(it.data, key) for it in (found.old, found.new))
    if by_request and has_cost_per_request(found.value_type):
        if old & new:
            return _by_request(found, old, new)
        notice = f"totals are compared, as no {key} has counted requests on both sides"
        found = found._replace(notices=(notice,))
    return found._replace(groups=_ranked(_total_groups(found)))


def _ranked(groups: Iterable[Group]) -> tuple[Group, ...]:
    """What only one side has served comes after the real changes, and before the noise."""

    def rank(it: Group) -> tuple[bool, bool, float, str]:
        return not it.change.is_real, all(it.counts or ()), -abs(it.change.growth), it.name

    return tuple(sorted(groups, key=rank))


def _total_groups(found: Comparison) -> Iterator[Group]:
    """Grouping has made each value a function, at the root of its stacks."""
    roots = {stack[0] for side in (found.old, found.new) for stack in side.stacks}
    names = {found.functions[it].name for it in roots}
    for function, _, total in found.by_function():
        if function.name in names:
            value = function.name.removeprefix(f"[{found.key}=")
            yield Group(value if value == function.name else value[:-1], total)


def _by_request(found: Comparison, old: Counter[str], new: Counter[str]) -> Comparison:
    """Both sides are scaled down to the requests that they have in common.

    Neither is scaled up, so a sample never stands for more than its side's quantum.
    """
    key, common, sides = found.key, old & new, (found.old, found.new)
    before, after = (sums_by(it.data, key) for it in sides)
    groups = []
    for value in old | new:
        ours, theirs = old[value] or inf, new[value] or inf
        quanta = found.old.quantum / ours, found.new.quantum / theirs
        change = poisson(before[value] / ours, after[value] / theirs, *quanta)
        if value not in common:
            change = change._replace(noise=inf)
        groups.append(Group(value, change, (old[value], new[value])))

    def scale(counts: Counter[str], value: str | None) -> float:
        """Time outside any counted request is spread over all of them."""
        if value is None or not (old[value] or new[value]):
            return common.total() / counts.total()
        return common[value] / counts[value] if counts[value] else 0

    origins = Origins(found.style, found.old.data, found.new.data)
    functions, detail = Functions(origins), detail_of(found.style, found.old.data, found.new.data)

    def scaled(side: Side, counts: Counter[str], other: Side, others: Counter[str]) -> Side:
        value_of, spread = values_of(key), []
        exact = given = 0.0  # rounding each small value by itself would bias their sum
        for sample in shown_samples(side.data):
            value = value_of[sample.labels]
            exact += sample.values[-1] * scale(counts, value)
            weight = round(exact - given)
            given += weight
            variance = round(abs(weight) * other.quantum * scale(others, value))
            lean = found.new.quantum * scale(new, value) - found.old.quantum * scale(old, value)
            spread.append(sample._replace(values=(weight, variance, round(variance * lean))))
        folded = fold(side.data._replace(samples=spread), origins, detail)
        stacks, variances, skews = (
            functions.stacks(folded.locations, folded.samples, n) for n in range(3)
        )
        return side._replace(
            stacks=stacks,
            variances=variances,
            skews=skews,
            folded=folded,
            weights=[it.values[0] for it in spread],
        )

    notice = (
        f"functions are compared over the same {counted(common.total(), 'request')}: each "
        f"{key}'s time is scaled to the smaller of its two counts"
    )
    return found._replace(
        old=scaled(found.old, old, found.new, new),
        new=scaled(found.new, new, found.old, old),
        functions=functions.all,
        groups=_ranked(groups),
        notices=(notice,),
    )
