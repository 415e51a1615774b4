"""Recording -> ProfileData: each distinct frame is named once."""

from collections.abc import Callable

from selfprof._model import markers, requests
from selfprof._model.memory import level_of
from selfprof._model.profile import (
    INUSE_SPACE,
    Frame,
    IndexedSample,
    Location,
    ProfileData,
    RequestCount,
)
from selfprof._model.recording import (
    BuiltinFrame,
    NamedFrame,
    NativeFrame,
    PythonFrame,
    RawFrame,
    Recording,
    unpack_stack,
    weight_type_of,
)
from selfprof._support.options import Options
from selfprof._support.pacing import breathe
from selfprof._support.text import valid_text
from selfprof._symbols.hiding import is_trampoline
from selfprof._symbols.label_caps import LabelCaps
from selfprof._symbols.names import readable_name
from selfprof._symbols.native import NativeNamer, NativePass
from selfprof._symbols.perf_map import VolatileNames
from selfprof._symbols.python import Namesakes, python_location
from selfprof._symbols.stacks import StackMap, marker_location
from selfprof._symbols.switches import ANONYMOUS_CODE, switch_notices

UNNAMED_KERNEL = "[kernel]"

_MAX_KNOWN_FRAMES = 20_000
_COUNT = NamedFrame(requests.MARKER, "marker")

_new = tuple.__new__  # a NamedTuple's own constructor is twice as slow


class Symbolizer:
    """Names the frames of Recordings. Long-lived, and safe to call from several threads.

    It takes no lock, which a fork could leave held. The worst that a race does is the same work
    twice.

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
        self._source = None
        if options.dwarf:
            from selfprof._symbols.source import SourceLines  # imports pyelftools

            self._source = SourceLines(self._native, offline, progress)
        self._namesakes = Namesakes()
        self._volatile = VolatileNames()
        self._known: dict[NativeFrame, Location | None] = {}  # those whose names are final

    def symbolize(self, recording: Recording) -> ProfileData:
        """One IndexedSample for each row, in order. Counts of requests are set apart."""
        window = recording.window
        native = NativePass(self._native, window)
        stack_map = StackMap(recording.frames, lambda it: self._locate(it, window.pid, native))
        stacks: dict[bytes, tuple[int, ...]] = {}
        samples, counts, caps = [], [], LabelCaps()
        for packed, labels, values, time_ns in recording.rows:
            breathe()
            labels = caps.check(labels)
            if packed not in stacks and _is_count(packed, recording.frames):
                counts.append(RequestCount(labels, values[0], time_ns))
                continue
            stack = stacks.get(packed) or stacks.setdefault(packed, stack_map.of(packed))
            samples.append(_new(IndexedSample, (stack, labels, values, time_ns)))
        earlier = {
            time_ns: [IndexedSample(stack_map.of(it.stack), it.labels, it.values) for it in rows]
            for time_ns, rows in window.levels
        }
        locations, notices = stack_map.locations, list(native.notices())
        self._namesakes.tell_apart(locations)
        if self._source:
            modules = native.modules.values()
            notices += self._source.add(modules, locations, samples, window.duration_ns)
        elif not notices:
            if len(self._known) > _MAX_KNOWN_FRAMES:
                self._known = {}
            self._known.update(native.located)
        notices += [*switch_notices(locations, samples), *caps.notices]
        notices = [valid_text(it, 1024) for it in notices]
        memory = window.memory
        if memory and earlier:
            column = window.value_types.index(INUSE_SPACE)
            levels = (level_of(time_ns, it, column, locations) for time_ns, it in earlier.items())
            memory = memory._replace(levels=tuple(levels))
        return ProfileData(
            value_types=window.value_types,
            locations=locations,
            samples=samples,
            period_type=weight_type_of(window.event),
            period=window.period,
            start_ns=window.start_ns,
            duration_ns=window.duration_ns,
            system_ns=window.system_ns,
            command=window.command,
            notices=tuple(dict.fromkeys((*window.notices, *notices))),
            memory=(memory,) if memory else (),
            requests=tuple(counts) if window.counts_requests else None,
        )

    def _name_volatile(self, frame: RawFrame, pid: int) -> RawFrame:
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
            return python_location(frame)
        options = self._options
        if isinstance(frame, BuiltinFrame):
            return native.locate_builtin(frame) if options.native else None
        if isinstance(frame, NativeFrame):
            if not options.native or (frame.role == "eval" and not options.interpreter_frames):
                return None
            if frame.module is not None:
                if frame in (known := self._known):
                    return known[frame]
                return native.locate(frame, frame.module)
        if not self._offline:
            frame = self._name_volatile(frame, pid)
        if isinstance(frame, NamedFrame):
            return self._locate_named(frame)
        return marker_location(ANONYMOUS_CODE)

    def _locate_named(self, frame: NamedFrame) -> Location | None:
        options = self._options
        if frame.kind == "marker":
            is_about_native = frame.name == markers.NATIVE_GAP
            return None if is_about_native and not options.native else marker_location(frame.name)
        if frame.kind == "kernel":
            if not (options.native or options.kernel):
                return None
            # The address is left out: in a shared profile it would give away the kernel's layout.
            return Location((Frame(readable_name(frame.name) or UNNAMED_KERNEL, "kernel"),))
        if not options.native or (is_trampoline(frame.name) and not options.interpreter_frames):
            return None
        return Location((self._native.frame_for_symbol(frame.name, ""),), frame.address)


def _is_count(packed: bytes, frames: list[RawFrame]) -> bool:
    stack = unpack_stack(packed)
    return len(stack) == 1 and frames[stack[0]] == _COUNT
