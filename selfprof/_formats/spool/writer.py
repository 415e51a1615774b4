"""Recordings to the bytes that are appended to a spool.

This runs on the collector thread of serving processes, where nearly every stack is new, so
nothing in it runs bytecode for each frame of a stack.
"""

import os
import zlib
from bisect import bisect
from collections.abc import Callable, Sequence
from operator import attrgetter, sub

from selfprof._formats.spool import layout
from selfprof._model.recording import (
    Code,
    Module,
    NativeFrame,
    PythonFrame,
    RawFrame,
    RawSample,
    Recording,
    Window,
)
from selfprof._support.pacing import breathe
from selfprof._support.text import Labels

_MAX_TABLE_BYTES = 4 << 20  # of stacks and label sets, with Python's overhead
_MAX_ENTRIES = layout.MAX_RECORD_ENTRIES // 2
_ADDRESS_MASK = (1 << 64) - 1


class Writer:
    """Remembers what the file already holds. Its output must be appended whole and in order."""

    def __init__(self, name_frame: Callable[[RawFrame], RawFrame] | None = None) -> None:
        self._name_frame = name_frame
        self._segment: _Segment | None = None

    def encode(self, recording: Recording) -> bytes:
        """The bytes to append. If this raises, the next call begins a segment of its own."""
        segment, self._segment = self._segment, None
        if segment is None or segment.frames is not recording.frames:
            segment = _Segment(recording.frames)
        segment.add_frames(self._name_frame)
        window, size = recording.window, layout.MAX_RECORD_SAMPLES
        for start in range(0, len(recording.samples) or 1, size):
            segment.add_window(window, recording.samples[start : start + size])
            window = window._replace(duration_ns=0, system_ns=0, notices=())
        self._segment = segment
        return segment.take_output()

    def end(self) -> bytes:
        """The last bytes to append, which say that nothing is missing."""
        segment, self._segment = self._segment or _Segment([]), None
        segment.add_end()
        return segment.take_output()


class _Segment:
    """A header and the records after it, which share tables and one deflate stream."""

    def __init__(self, frames: list[RawFrame]) -> None:
        self.frames = frames
        self._frames_written = 0
        self._modules: dict[Module, int] = {}
        self._codes: dict[Code, int] = {}
        self._process = b""
        self._stacks = _Stacks()
        self._label_sets: dict[Labels, int] = {}
        self._label_bytes = 0
        self._deflate = zlib.compressobj(1, wbits=layout.RAW_DEFLATE)
        self._entries: list[bytes] = []
        self._output = [layout.HEADER]

    def take_output(self) -> bytes:
        output, self._output = self._output, []
        return b"".join(output)

    def add_frames(self, name_frame: Callable[[RawFrame], RawFrame] | None) -> None:
        for frame in self.frames[self._frames_written :]:
            self._add(self._pack_frame(name_frame(frame) if name_frame else frame))
            self._frames_written += 1

    def add_window(self, window: Window, samples: list[RawSample]) -> None:
        if self._stacks.size + self._label_bytes > _MAX_TABLE_BYTES:
            self._stacks, self._label_sets, self._label_bytes = _Stacks(), {}, 0
            self._add(layout.FORGET.pack())
        process = layout.PROCESS.pack(
            (window.pid, window.period), _utf8(window.command, window.mode, window.event)
        )
        if process != self._process:
            self._process = process
            self._add(process)
        samples = [it if it.time_ns else it._replace(time_ns=window.start_ns) for it in samples]
        samples.sort(key=attrgetter("time_ns"))
        stacks, labels, counts, weights, walls, times_ns, _ = (
            zip(*samples, strict=True) if samples else [()] * 7
        )
        times = [time_ns // layout.TIME_UNIT_NS for time_ns in times_ns]
        columns = (
            self._stacks.numbers(stacks),
            [self._label_set(it) for it in labels],
            counts,
            weights,
            walls,
            map(sub, times, times[:1] + times),
        )
        numbers = (window.start_ns, window.duration_ns, window.system_ns, *(times[:1] or [0]))
        self._entries += self._stacks.take_entries()
        self._entries += [layout.NOTICE.pack((), _utf8(notice)) for notice in window.notices]
        self._entries.append(
            layout.WINDOW.pack((*numbers, len(samples)), list(map(layout.pack_column, columns)))
        )
        self._end_record()

    def add_end(self) -> None:
        self._entries.append(layout.END.pack())
        self._end_record()

    def _add(self, entry: bytes) -> None:
        self._entries.append(entry)
        if len(self._entries) >= _MAX_ENTRIES:
            self._end_record()
        breathe()

    def _end_record(self) -> None:
        payload = self._deflate.compress(b"".join(self._entries))
        payload += self._deflate.flush(zlib.Z_SYNC_FLUSH)
        self._entries.clear()
        self._output += (layout.pack_head(payload), payload)

    def _pack_frame(self, frame: RawFrame) -> bytes:
        if isinstance(frame, PythonFrame):
            return layout.PYTHON_FRAME.pack((self._code(frame.code), frame.line))
        if isinstance(frame, NativeFrame):
            module = 0 if frame.module is None else self._module(frame.module) + 1
            role = layout.ROLES.index(frame.role)
            return layout.NATIVE_FRAME.pack((module, frame.address, frame.function_start, role))
        kind = layout.NAMED_KINDS.index(frame.kind)
        return layout.NAMED_FRAME.pack((frame.address, kind), _utf8(frame.name))

    def _code(self, code: Code) -> int:
        number = self._codes.get(code)
        if number is None:
            number = self._codes[code] = len(self._codes)
            strings = _utf8(code.module, code.qualname, code.filename)
            self._add(layout.CODE.pack((code.first_line,), strings))
        return number

    def _module(self, module: Module) -> int:
        number = self._modules.get(module)
        if number is None:
            number = self._modules[module] = len(self._modules)
            extent = (module.bias & _ADDRESS_MASK, module.start, module.end, module.file_offset)
            identity = (module.generation, module.inode, module.interpreter)
            strings = (os.fsencode(module.path), module.build_id.encode(), module.image)
            self._add(layout.MODULE.pack((*extent, *identity), strings))
        return number

    def _label_set(self, labels: Labels) -> int:
        number = self._label_sets.get(labels)
        if number is None:
            number = self._label_sets[labels] = len(self._label_sets)
            self._label_bytes += 100
            self._add(layout.LABEL_SET.pack())
            for key, value in labels:
                if isinstance(value, str):
                    entry = layout.TEXT_LABEL.pack((), _utf8(key, value))
                else:
                    entry = layout.NUMBER_LABEL.pack((value,), _utf8(key))
                self._label_bytes += 150 + len(entry)
                self._add(entry)
        return number


class _Stacks:
    """Numbers stacks, and stores a new one as the root of a known one plus its own frames.

    Reversed, stacks sort by their roots, so the best known one is a neighbour in a sorted list.
    Number 0 is the empty stack.
    """

    def __init__(self) -> None:
        self.size = 0
        self._numbers = {b"": 0}  # by reversed stack
        self._sorted = [b""]
        self._new: list[tuple[int, int, int, bytes]] = []

    def numbers(self, stacks: Sequence[bytes]) -> list[int]:
        known = self._numbers.get
        return [known(backwards := stack[::-1]) or self._add(stack, backwards) for stack in stacks]

    def take_entries(self) -> list[bytes]:
        if not self._new:
            return []
        *columns, frames = zip(*self._new, strict=True)
        self._new.clear()
        strings = [*map(layout.pack_column, columns), b"".join(frames)]
        return [layout.STACKS.pack((len(frames),), strings)]

    def _add(self, stack: bytes, backwards: bytes) -> int:
        if not stack:
            return 0
        place = bisect(self._sorted, backwards)
        base, shared = b"", 0
        whole = int.from_bytes(backwards)
        for neighbour in self._sorted[place - 1 : place + 1]:
            # The highest bit in which the two differ ends what they share.
            other = int.from_bytes(neighbour[: len(stack)].ljust(len(stack), b"\xff"))
            frames = (8 * len(stack) - (whole ^ other).bit_length()) // 32
            if frames > shared:
                base, shared = neighbour, frames
        own = stack[: len(stack) - 4 * shared]
        self._new.append((self._numbers[base], shared, len(own) // 4, own))
        self._sorted.insert(place, backwards)
        number = self._numbers[backwards] = len(self._numbers)
        self.size += len(stack) + 120
        breathe()
        return number


def _utf8(*texts: str) -> list[bytes]:
    return [text.encode("utf-8", "backslashreplace") for text in texts]
