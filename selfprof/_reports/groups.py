"""What the samples with each value of a label add up to, and what one sample stands for."""

from collections import Counter

from selfprof._model.profile import MEMORY_TYPES, SAMPLES, ProfileData, ValueType
from selfprof._reports.view import shown_samples, shown_type
from selfprof._support.memo import Memo
from selfprof._support.pacing import paced
from selfprof._support.text import Labels


def has_cost_per_request(value_type: ValueType) -> bool:
    """Memory is sampled by its size, and some of its values are levels."""
    return value_type not in MEMORY_TYPES


def values_of(key: str) -> Memo[Labels, str | None]:
    """Gives the value that a set of labels has for the key, as text."""
    return Memo(lambda labels: next((str(value) for its, value in labels if its == key), None))


def sums_by(data: ProfileData, key: str) -> Counter[str | None]:
    """Add up the shown value for each value of the label. Samples without it are under None."""
    sums: Counter[str | None] = Counter()
    value_of = values_of(key)
    for sample in paced(shown_samples(data)):
        sums[value_of[sample.labels]] += sample.values[-1]
    return sums


def quantum_of(data: ProfileData) -> float:
    """The period, or more if the clock could not keep that rate."""
    shown = shown_type(data)
    quantum: float = data.period if data.period_type.unit == shown.unit else 0
    if SAMPLES in data.value_types:
        column = data.value_types.index(SAMPLES)
        taken = [it.values for it in shown_samples(data) if it.values[column] > 0]
        if taken:
            mean = sum(values[-1] for values in taken) / sum(values[column] for values in taken)
            quantum = max(quantum, mean)
    if quantum > 0:
        return quantum
    return min(filter(None, (abs(sample.values[-1]) for sample in data.samples)), default=1)
