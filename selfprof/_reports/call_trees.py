"""Which call trees the terminal shows.

A loop's tasks can have many times the wall time of its thread, so in one tree they would crowd out
the very call that kept them waiting. Each tree is pruned by its own total.
"""

from collections.abc import Callable, Iterator

from selfprof._model import label_keys
from selfprof._model.profile import WALL, IndexedSample, ProfileData
from selfprof._reports import pauses
from selfprof._reports.origins import Origins
from selfprof._reports.outline import Line, outline
from selfprof._reports.view import View, suspension_test, unfolded_view
from selfprof._support.pacing import paced

_LINES = 40
_WORTHY_STALLS = 0.1  # of the time of all stalls


def call_trees(
    data: ProfileData, origins: Origins, whole: View
) -> Iterator[tuple[str, list[Line]]]:
    """Yield the heading and the lines of each tree. `whole` is the view of all of `data`."""

    def tree(test: Callable[[IndexedSample], bool]) -> list[Line]:
        part = data._replace(samples=[*filter(test, paced(data.samples))])
        return outline(unfolded_view(part, origins), _LINES)

    if whole.value_type != WALL:
        yield "Call tree", outline(whole, _LINES)
        return
    is_suspended = suspension_test(data)
    threads = tree(lambda it: not is_suspended(it))
    yield "Call tree", threads
    if _lacks_stalls(threads, data, origins):
        mark = label_keys.STALL, "yes"
        yield "Call tree of the stalls", tree(lambda it: mark in it.labels)
    yield "Call tree of suspended tasks", tree(is_suspended)


def _lacks_stalls(lines: list[Line], data: ProfileData, origins: Origins) -> bool:
    if pauses.STALLS not in pauses.kinds_of(data):
        return False
    stalls = pauses.add_up(data, origins, pauses.STALLS)
    worthy = (it for it in stalls.causes if it.total_ns >= _WORTHY_STALLS * stalls.total_ns)
    shown = {it.function.name for it in lines if it.function}
    return any(it.place.frame.name not in shown for it in worthy)
