"""Counts of requests and tasks. A profile keeps them beside its samples, not as samples."""

from collections import Counter
from collections.abc import Sequence

from selfprof._model import label_keys
from selfprof._model.profile import ProfileData, RequestCount
from selfprof._support.pacing import paced
from selfprof._support.text import Labels

MARKER = "[requests]"  # the whole stack of a recording's row that is a count
PARTLY_COUNTED = "requests are not counted: only some of the merged profiles have their counts"


class Sums:
    """Adds up counts that have the same labels and time."""

    def __init__(self) -> None:
        self._sums: Counter[tuple[Labels, int]] = Counter()

    def add(self, counts: Sequence[RequestCount], *, timed: bool = True) -> None:
        for labels, number, time_ns in paced(counts):
            self._sums[labels, time_ns if timed else 0] += number

    def counts(self) -> tuple[RequestCount, ...]:
        sums = list(self._sums.items())
        return tuple(RequestCount(labels, number, at) for (labels, at), number in paced(sums))


def without_times(counts: Sequence[RequestCount]) -> tuple[RequestCount, ...]:
    sums = Sums()
    sums.add(counts, timed=False)
    return sums.counts()


def by_value(data: ProfileData, key: str) -> Counter[str]:
    """The number of requests with each value of a label."""
    sums: Counter[str] = Counter()
    for labels, number, _ in paced(data.requests or ()):
        if (value := dict(labels).get(key)) is not None:
            sums[str(value)] += number
    return sums


def lacks_counts(data: ProfileData) -> bool:
    """Whether it has samples of requests that nobody counted."""
    return data.requests is None and any(
        key in label_keys.OF_REQUESTS for sample in paced(data.samples) for key, _ in sample.labels
    )
