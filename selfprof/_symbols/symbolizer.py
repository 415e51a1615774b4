"""Recording -> ProfileData: each distinct frame is named once, and stacks map at C speed."""

from collections.abc import Callable
from itertools import pairwise

from selfprof._model import markers
from selfprof._model.options import Options, valid_text
from selfprof._model.pacing import breathe
from selfprof._model.profile import (
    CPU,
    SAMPLES,
    WALL,
    Frame,
    Location,
    ProfileData,
    Sample,
    ValueType,
)
from selfprof._model.recording import (
    NamedFrame,
    NativeFrame,
    PythonFrame,
    RawFrame,
    Recording,
    unpack_stack,
)
from selfprof._symbols.hiding import is_cython_wrapper, is_trampoline
from selfprof._symbols.names import readable_name
from selfprof._symbols.native import NativeNamer, NativePass
from selfprof._symbols.source import SourceLines
from selfprof._symbols.volatile import VolatileNames

ANONYMOUS_CODE = "[anonymous code]"
UNNAMED_KERNEL = "[kernel]"

# Location 0 stands for a stack of which nothing is left. No frame maps to it, so 0 can also
# mean "hidden", which `filter(None, ...)` drops.
_HIDDEN = 0
_NOTHING_LEFT = (0,)

_RUN_BYTES = 16 * 4
_MAX_RUNS = 4096

_new = tuple.__new__


def _marker(name: str) -> Location:
    return Location((Frame(name, "marker"),))


def _python_location(frame: PythonFrame) -> Location:
    (module, qualname, filename, first_line), line = frame
    name = f"{module}.{qualname}" if module else qualname
    # This runs for most frames of a profile, and a NamedTuple's own constructor is twice as slow.
    named = _new(Frame, (name, "python", filename, line, first_line, "", ""))
    return _new(Location, ((named,), 0, None))


class _LocationIndexes(dict[int, int]):
    """Index of a raw frame -> index of its location, worked out at first use."""

    def __init__(self, frames: list[RawFrame], locate: Callable[[RawFrame], Location | None]):
        self._frames = frames
        self._locate = locate
        self.locations = [_marker(markers.NO_PYTHON)]
        self._runs: dict[bytes, list[int]] = {}
        self.wrappers: set[int] = set()

    def __missing__(self, frame_index: int) -> int:
        breathe()
        location = self._locate(self._frames[frame_index])
        if location is None:
            self[frame_index] = _HIDDEN
            return _HIDDEN
        self[frame_index] = index = len(self.locations)
        self.locations.append(location)
        if location.mapping and is_cython_wrapper(location.frames[-1].system_name):
            self.wrappers.add(index)
        return index

    def of_stack(self, packed: bytes) -> tuple[int, ...]:
        """Even stacks that are all different share long runs of frames, counted from the root."""
        leaf_bytes, runs = len(packed) % _RUN_BYTES, self._runs
        stack = self._shown(packed[:leaf_bytes])
        for start in range(leaf_bytes, len(packed), _RUN_BYTES):
            run = packed[start : start + _RUN_BYTES]
            shown = runs.get(run)
            if shown is None:
                shown = self._shown(run)
                if len(runs) < _MAX_RUNS:
                    runs[run] = shown
            stack += shown
        return tuple(stack)

    def _shown(self, packed: bytes) -> list[int]:
        return list(filter(None, map(self.__getitem__, unpack_stack(packed))))

    def without_repeating_wrappers(self, stack: tuple[int, ...]) -> tuple[int, ...]:
        """Cython makes two C functions of one `def`, which would look like recursion."""
        kept = [stack[0]]
        for callee, index in pairwise(stack):
            if index not in self.wrappers or self._name(index) != self._name(callee):
                kept.append(index)
        return tuple(kept)

    def _name(self, index: int) -> str:
        return self.locations[index].frames[-1].name


class Symbolizer:
    """Names the frames of Recordings. Long-lived, and safe to call from several threads.

    It takes no lock, which a fork could leave held: what is shared between calls is only ever
    replaced whole, so the worst that a race does is the same work twice.

    `offline` says that this may not be the recorded process or machine: perf maps and kallsyms
    are left alone, and debuginfod may be asked. `progress` hears of steps that can take seconds.
    """

    def __init__(
        self,
        options: Options,
        *,
        offline: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self._options = options
        self._offline = offline
        progress = progress or (lambda message: None)
        self._native = NativeNamer(options, offline, progress)
        self._source = SourceLines(self._native, offline, progress)
        self._volatile = VolatileNames()

    def symbolize(self, recording: Recording) -> ProfileData:
        """One Sample for each RawSample, in order."""
        window = recording.window
        native = NativePass(self._native, window)
        indexes = _LocationIndexes(
            recording.frames, lambda frame: self._locate(frame, window.pid, native)
        )
        wall = window.mode == "wall"
        stacks: dict[bytes, tuple[int, ...]] = {}
        samples = []
        for packed, labels, count, weight, wall_ns, time_ns, _span in recording.samples:
            breathe()
            stack = stacks.get(packed)
            if stack is None:
                stack = indexes.of_stack(packed) or _NOTHING_LEFT
                if indexes.wrappers and not indexes.wrappers.isdisjoint(stack):
                    stack = indexes.without_repeating_wrappers(stack)
                stacks[packed] = stack
            values = (count, weight, wall_ns) if wall else (count, weight)
            samples.append(Sample(stack, labels, values, time_ns))
        notices = []
        if self._options.dwarf:
            modules = native.modules.values()
            notices = self._source.add(modules, indexes.locations, samples, window.duration_ns)
        notices = [valid_text(it, 1024) for it in (*native.notices(), *notices)]

        measured = CPU if window.event == "cpu" else ValueType(window.event, "count")
        return ProfileData(
            value_types=(SAMPLES, measured, WALL) if wall else (SAMPLES, measured),
            locations=indexes.locations,
            samples=samples,
            period_type=measured,
            period=window.period,
            start_ns=window.start_ns,
            duration_ns=window.duration_ns,
            system_ns=window.system_ns,
            command=window.command,
            notices=tuple(dict.fromkeys((*window.notices, *notices))),
        )

    def name_volatile(self, frame: RawFrame, pid: int) -> RawFrame:
        """Name JIT code and kernel addresses while that is possible. Other frames stay."""
        if isinstance(frame, NativeFrame):
            if frame.module is None and frame.role != "eval":
                name = self._volatile.jit_name(frame.address, pid)
                return NamedFrame(name, "jit", frame.address) if name else frame
        elif isinstance(frame, NamedFrame) and frame.kind == "kernel" and not frame.name:
            name = self._volatile.kernel_name(frame.address)
            return NamedFrame(name, "kernel", frame.address) if name else frame
        return frame

    def _locate(self, frame: RawFrame, pid: int, native: NativePass) -> Location | None:
        if isinstance(frame, PythonFrame):
            return _python_location(frame)
        options = self._options
        if isinstance(frame, NativeFrame):
            if not options.native or (frame.role == "eval" and not options.interpreter_frames):
                return None
            if frame.module is not None:
                return native.locate(frame, frame.module)
        if not self._offline:
            frame = self.name_volatile(frame, pid)
        if isinstance(frame, NamedFrame):
            return self._locate_named(frame)
        return _marker(ANONYMOUS_CODE)

    def _locate_named(self, frame: NamedFrame) -> Location | None:
        options = self._options
        if frame.kind == "marker":
            is_about_native = frame.name == markers.NATIVE_GAP
            return None if is_about_native and not options.native else _marker(frame.name)
        if frame.kind == "kernel":
            if not (options.native or options.kernel):
                return None
            # The address is left out: in a shared profile it would give away the kernel's layout.
            return Location((Frame(readable_name(frame.name) or UNNAMED_KERNEL, "kernel"),))
        if not options.native or (is_trampoline(frame.name) and not options.interpreter_frames):
            return None
        return Location((self._native.frame_for_symbol(frame.name, ""),), frame.address)
