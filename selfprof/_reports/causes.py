"""Where a change between two profiles comes from: the user's lines, and not their callers."""

from collections import Counter
from typing import NamedTuple

from selfprof._model.profile import Frame
from selfprof._reports.alignment import LANDMARK_SAMPLES, Lines
from selfprof._reports.comparison import Change, Comparison, FunctionChange
from selfprof._reports.lines import OwnLine, own_lines
from selfprof._reports.origins import Origins
from selfprof._support.pacing import paced


class LineChange(NamedTuple):
    frame: Frame  # at its place in the new profile
    callee: str  # what it spends most in, on the side where it costs more
    change: Change


def line_changes(comparison: Comparison) -> list[LineChange]:
    """The largest change beyond noise comes first."""
    old, new = sides = comparison.old, comparison.new
    origins = Origins(comparison.style, old.data, new.data)
    moved = Lines(old.data, new.data, LANDMARK_SAMPLES * max(it.quantum for it in sides))
    before, after, variances, skews = (Counter[tuple[str, int]]() for _ in range(4))
    costliest: dict[tuple[str, int], OwnLine] = {}
    for side, values in (old, before), (new, after):
        if not (folded := side.folded) or not folded.samples:
            continue
        for column in range(len(folded.samples[0].values)):
            samples = [it._replace(values=(it.values[column],)) for it in paced(folded.samples)]
            for line in own_lines(folded._replace(samples=samples), origins):
                frame = line.frame
                place = moved.place(frame) if side is old else (frame.filename, frame.line)
                sums = (values, variances, skews)[column]
                sums[place] += round(line.cost * side.scale ** (column + 1))
                if not column and line.cost >= costliest.get(place, line).cost:
                    costliest[place] = line
    found = [
        LineChange(
            line.frame._replace(filename=place[0], line=place[1]),
            line.callee if 2 * abs(line.callee_cost) >= abs(line.cost) else "",
            comparison.judged(before[place], after[place], variances[place], skews[place]),
        )
        for place, line in costliest.items()
    ]
    return sorted(found, key=lambda it: (not it.change.is_real, -abs(it.change.growth), it.frame))


def mere_callers(comparison: Comparison, changes: list[FunctionChange]) -> set[str]:
    """Names the library functions whose total changed only with the user's code below them."""
    functions, passed_on = comparison.functions, Counter[str]()
    for side, sign in (comparison.old, -1), (comparison.new, 1):
        for stack, value in paced(list(side.stacks.items())):
            last = max(
                (n for n, it in enumerate(stack) if functions[it].origin == "user"), default=0
            )
            for index in set(stack[:last]):
                passed_on[functions[index].name] += sign * value
    return {
        function.name
        for function, _, total in changes
        if function.origin in ("library", "native")
        and abs(total.growth - passed_on[function.name])
        < min(total.noise, abs(passed_on[function.name]))
    }
