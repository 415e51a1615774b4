"""Turns stacks of raw frames into stacks of locations, with no bytecode for a known frame."""

from collections.abc import Callable
from itertools import pairwise

from selfprof._model import markers
from selfprof._model.profile import Frame, Location
from selfprof._model.recording import RawFrame, unpack_stack
from selfprof._support.pacing import breathe
from selfprof._symbols.builtins import SYSTEM_NAME
from selfprof._symbols.demangle import numba
from selfprof._symbols.hiding import is_cython_wrapper

# Location 0 stands for a stack of which nothing is left. No frame maps to it, so 0 can also
# mean "hidden", which `filter(None, ...)` drops.
_HIDDEN = 0
_NOTHING_LEFT = (0,)


def marker_location(name: str) -> Location:
    return Location((Frame(name, "marker"),))


class StackMap(dict[int, int]):
    """Index of a raw frame -> index of its location, which `locate` gives at first use."""

    def __init__(
        self, frames: list[RawFrame], locate: Callable[[RawFrame], Location | None]
    ) -> None:
        self.locations = [marker_location(markers.NO_PYTHON)]
        self._frames, self._locate = frames, locate
        self._wrappers: set[int] = set()
        self._builtins: dict[str, list[int]] = {}  # these two are by name
        self._cython_names: set[str] = set()

    def of(self, packed: bytes) -> tuple[int, ...]:
        # Not tuple(...), which fails if the host calls gc.get_objects() while `locate` pauses.
        stack = (*filter(None, map(self.__getitem__, unpack_stack(packed))),)
        if self._wrappers and not self._wrappers.isdisjoint(stack):
            return self._without_repeating_wrappers(stack)
        return stack or _NOTHING_LEFT

    def __missing__(self, frame_index: int) -> int:
        breathe()
        location = self._locate(self._frames[frame_index])
        if location is None:
            self[frame_index] = _HIDDEN
            return _HIDDEN
        self[frame_index] = index = len(self.locations)
        self.locations.append(location)
        if location.mapping:
            self._note_wrappers(index, location.frames[-1])
        return index

    def _note_wrappers(self, index: int, frame: Frame) -> None:
        if frame.system_name == SYSTEM_NAME:
            self._builtins.setdefault(frame.name, []).append(index)
        elif "__pyx_" in frame.system_name:
            self._cython_names.add(frame.name)
        if frame.name in self._cython_names:
            self._wrappers.update(self._builtins.pop(frame.name, ()))
        if is_cython_wrapper(frame.system_name) or numba.is_wrapper(frame.system_name):
            self._wrappers.add(index)

    def _without_repeating_wrappers(self, stack: tuple[int, ...]) -> tuple[int, ...]:
        """Cython and Numba make several functions of one `def`, which looks like recursion."""
        kept = [stack[0]]
        for callee, index in pairwise(stack):
            if index not in self._wrappers or self._name(index) != self._name(callee):
                kept.append(index)
        return tuple(kept)

    def _name(self, index: int) -> str:
        return self.locations[index].frames[-1].name
