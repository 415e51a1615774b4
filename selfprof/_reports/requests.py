"""How often each endpoint or task ran, and what one run cost."""

from collections import Counter
from math import sqrt

from selfprof._model import label_keys, requests
from selfprof._model.profile import CPU, WALL, ProfileData
from selfprof._reports.groups import has_cost_per_request, quantum_of, sums_by
from selfprof._reports.terminal import Page, Row, Span, at_most
from selfprof._reports.view import showing, shown_type
from selfprof._reports.words import amount, percent

UNSEEN_SAMPLES = 3  # what would have had this many samples has none in only one run of twenty


def counted_keys(data: ProfileData) -> list[str]:
    """The labels that get a table."""
    if not has_cost_per_request(shown_type(data)):
        return []
    return [key for key in label_keys.OF_REQUESTS if requests.by_value(data, key)]


def add_table(page: Page, data: ProfileData, key: str, limit: int) -> None:
    counts, sums, quantum = requests.by_value(data, key), sums_by(data, key), quantum_of(data)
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
            each[2] = amount(sqrt(abs(total) * quantum) / number, shown.unit) if total else ""
            if not total:
                each[1] = f"< {amount(UNSEEN_SAMPLES * quantum / number, shown.unit)}"
            if cpu is not None:
                each[3] = amount(cpu[value] / number, CPU.unit)
        name = Span(f"[no {key}]", "dim") if value is None else Span(value)
        return Row((amount(total, shown.unit), percent(total, whole), *each), name)

    values = sorted({*counts, *(+sums)}, key=lambda it: (-sums[it], -counts[it or ""], it or ""))
    headings = ["Total", "%", "Count", "Each", "±", *(() if cpu is None else ["CPU each"]), key]
    page.table(headings, at_most(list(map(row, values)), limit, "value"))
