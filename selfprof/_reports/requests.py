"""How often each endpoint or task ran, and what one run cost."""

from collections import Counter
from math import sqrt
from typing import NamedTuple

from selfprof._model import label_keys, requests
from selfprof._model.profile import CPU, WALL, IndexedSample, ProfileData
from selfprof._reports.groups import has_cost_per_request, quantum_of, sums_by, values_of
from selfprof._reports.terminal import Page, Row, Span, at_most
from selfprof._reports.view import showing, shown_samples, shown_type
from selfprof._reports.words import amount, percent
from selfprof._support.pacing import paced

UNSEEN_SAMPLES = 3  # what would have had this many samples has none in only one run of twenty


def counted_keys(data: ProfileData) -> list[str]:
    """The labels that get a table."""
    if not has_cost_per_request(shown_type(data)):
        return []
    return [key for key in label_keys.OF_REQUESTS if requests.by_value(data, key)]


class Precision(NamedTuple):
    """How well the total of one endpoint or task is known. It depends on no other's samples."""

    quantum: float  # what one sample of running code stands for
    waited: int  # the part of the total that was timed, and not sampled

    def error(self, total: int, number: int, period: float) -> float:
        """One standard deviation. Of a wait, only the ends are uncertain, within a period."""
        of_waits = min(abs(self.waited) * period, number * period**2 / 4)
        return sqrt(abs(total - self.waited) * self.quantum + of_waits)


def period_of(data: ProfileData) -> float:
    """The time between samples. A wait is one sample however long it is, so it says nothing."""
    return data.period if data.period and shown_type(data) == WALL else quantum_of(data)


def precisions(data: ProfileData, key: str) -> dict[str, Precision]:
    running: dict[str, list[IndexedSample]] = {}
    waited, value_of, is_wall = Counter[str](), values_of(key), shown_type(data) == WALL
    states = values_of(label_keys.STATE)
    for sample in paced(shown_samples(data)):
        if (value := value_of[sample.labels]) is None:
            continue
        its = running.setdefault(value, [])
        if is_wall and states[sample.labels] not in (None, "running"):
            waited[value] += sample.values[-1]
        else:
            its.append(sample)
    return {
        value: Precision(quantum_of(data._replace(samples=its)), waited[value])
        for value, its in running.items()
    }


def add_table(page: Page, data: ProfileData, key: str, limit: int) -> None:
    counts, sums = requests.by_value(data, key), sums_by(data, key)
    period, known = period_of(data), precisions(data, key)
    shown, whole = shown_type(data), sum(map(abs, sums.values()))
    cpu: Counter[str | None] | None = None
    if shown == WALL and CPU in data.value_types:
        cpu = sums_by(showing(data, CPU), key)

    def row(value: str | None) -> Row:
        total, number = sums[value], counts[value] if value is not None else 0
        each = [""] * (3 if cpu is None else 4)
        if number:
            each[0] = f"{number:,}"
            each[1] = amount(total / number, shown.unit)
            if total:
                error = known[value or ""].error(total, number, period)
                each[2] = amount(error / number, shown.unit)
            else:
                each[1] = f"< {amount(UNSEEN_SAMPLES * period / number, shown.unit)}"
            if cpu is not None:
                each[3] = amount(cpu[value] / number, CPU.unit)
        name = Span(f"[no {key}]", "dim") if value is None else Span(value)
        return Row((amount(total, shown.unit), percent(total, whole), *each), name)

    values = sorted({*counts, *(+sums)}, key=lambda it: (-sums[it], -counts[it or ""], it or ""))
    headings = ["Total", "%", "Count", "Each", "±", *(() if cpu is None else ["CPU each"]), key]
    page.table(headings, at_most(list(map(row, values)), limit, "value"))
