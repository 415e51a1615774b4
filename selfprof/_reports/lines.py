"""The user's lines, each with the cost of the library and native code that it calls."""

from collections import Counter, defaultdict
from typing import NamedTuple

from selfprof._model.profile import Frame, ProfileData
from selfprof._reports.folding import COLLECTION, UNKNOWN_IMPORT
from selfprof._reports.origins import Origins, installed_package
from selfprof._reports.view import shown_samples
from selfprof._support.memo import Memo
from selfprof._support.pacing import paced

_GO_BETWEENS = (".__get__", "ffi_call")


class OwnLine(NamedTuple):
    frame: Frame  # of the function that has most of the cost, if several share the line
    cost: int
    callee: str  # what it spends most in; empty if it calls nothing
    callee_cost: int


def own_lines(folded: ProfileData, origins: Origins) -> list[OwnLine]:
    """The costliest first. A sample counts for its innermost line of the user's."""

    def line_and_callee(stack: tuple[int, ...]) -> tuple[Frame, str] | None:
        python = native = wrapper = ""  # the outermost of each: `list(rows)` is about `rows`
        for index in stack:
            for frame in folded.locations[index].frames:
                if frame.line and origins(frame) == "user":
                    return frame, python or native or wrapper
                if not is_telling(frame.name, frame.kind):
                    wrapper = frame.name if frame.kind == "python" else wrapper
                elif frame.kind == "python":
                    python = frame.name
                else:
                    native = frame.name
        return None

    found = Memo(line_and_callee)
    functions: defaultdict[tuple[str, int], Counter[Frame]] = defaultdict(Counter)
    callees: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for sample in paced(shown_samples(folded)):
        if sample.values[-1] and (pair := found[sample.stack]):
            frame, callee = pair
            functions[frame.filename, frame.line][frame] += sample.values[-1]
            if callee:
                callees[frame.filename, frame.line][callee] += sample.values[-1]
    lines = [
        OwnLine(costs.most_common()[0][0], costs.total(), *_heaviest(callees[place]))
        for place, costs in paced(list(functions.items()))
    ]
    return sorted((it for it in lines if it.cost), key=lambda it: -abs(it.cost))


def _heaviest(costs: Counter[str]) -> tuple[str, int]:
    return max(costs.items(), key=lambda it: abs(it[1]), default=("", 0))


def is_telling(name: str, kind: str) -> bool:
    """Whether it can stand for what a line calls. A decorator's inner function cannot."""
    if kind == "marker":
        return name in (COLLECTION, UNKNOWN_IMPORT)
    return kind != "kernel" and ".<locals>." not in name and not name.endswith(_GO_BETWEENS)


def likely_application(data: ProfileData) -> str | None:
    """The installed package that most of the profile starts in."""
    packages = Memo[int, str | None](
        lambda index: installed_package(data.locations[index].frames[-1].filename)
    )
    sums: Counter[str] = Counter()
    for sample in paced(shown_samples(data)):
        found = filter(None, map(packages.__getitem__, reversed(sample.stack)))
        if package := next((it for it in found if it != "selfprof"), None):
            sums[package] += abs(sample.values[-1])
    return _heaviest(sums)[0] or None
