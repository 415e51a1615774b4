"""The data for scripts/requests.js, which shows the count and the cost of each endpoint or task."""

from array import array
from typing import Any

from selfprof._model.profile import ProfileData
from selfprof._reports import diff
from selfprof._reports.comparison import Comparison
from selfprof._reports.groups import has_cost_per_request
from selfprof._reports.html.tables import packed
from selfprof._reports.requests import UNSEEN_SAMPLES, counted_keys, period_of, precisions
from selfprof._reports.view import showing
from selfprof._reports.words import printable
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import paced
from selfprof._support.text import Labels


def of_requests(data: ProfileData) -> dict[str, Any] | None:
    """Counts are in columns. Their times are seconds from the profile's start, if it has those."""
    if not data.requests or not (keys := counted_keys(data)):
        return None
    label_sets: Memo[Labels, int] = numbering()
    counts = data.requests
    times = (max(it.time_ns - data.start_ns, 0) / 1e9 for it in paced(counts))
    return {
        "keys": keys,
        "labels": packed(array("I", (label_sets[it.labels] for it in paced(counts)))),
        "labelSets": [[(printable(k), printable(str(v))) for k, v in it] for it in label_sets],
        "numbers": packed(array("d", (it.number for it in paced(counts)))),
        "times": packed(array("d", times)),
        "precisions": {
            printable(it.name): _precisions(showing(data, it), keys)
            for it in filter(has_cost_per_request, data.value_types)
        },
        "unseenSamples": UNSEEN_SAMPLES,
    }


def _precisions(data: ProfileData, keys: list[str]) -> dict[str, Any]:
    quanta = {
        key: [(printable(value), it.quantum) for value, it in precisions(data, key).items()]
        for key in keys
    }
    return {"period": period_of(data), "quanta": quanta}


def of_groups(comparison: Comparison) -> dict[str, Any] | None:
    """The terminal's table, as text."""
    if not comparison.groups:
        return None
    headings, rows = diff.group_table(comparison)
    return {
        "key": printable(comparison.key),
        "headings": list(map(printable, headings)),
        "rows": [(it.figures, it.figure_style, printable(it.name.text)) for it in rows],
    }
