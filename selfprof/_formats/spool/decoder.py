"""The records of one segment to windows of samples. Raises ValueError at anything malformed."""

import os
import zlib
from itertools import accumulate
from typing import Any, NamedTuple, cast

from selfprof._formats.spool import layout
from selfprof._model.recording import (
    Code,
    Module,
    NamedFrame,
    NativeFrame,
    PythonFrame,
    RawFrame,
    Role,
    Window,
    unpack_stack,
)
from selfprof._support.text import Labels

_MAX_TABLE_BYTES = 256 << 20  # of frames, and again of stacks and label sets
_OBJECT_BYTES = 120  # about what Python adds to each


class Block(NamedTuple):
    """One window's samples, in columns, sorted by time."""

    window: Window
    frames: list[RawFrame]  # these three tables are shared with other blocks, and only grow
    stack_table: list[bytes]
    label_table: list[Labels]
    stacks: list[int]
    labels: list[int]
    counts: list[int]
    weights: list[int]
    walls_ns: list[int]
    first_time: int  # these two are in units of layout.TIME_UNIT_NS
    time_steps: list[int]

    def times_ns(self) -> list[int]:
        unit, first = layout.TIME_UNIT_NS, self.first_time
        return [(first + offset) * unit for offset in accumulate(self.time_steps)]

    def extent_ns(self) -> tuple[int, int]:
        """The times of the first and the last sample."""
        unit, first = layout.TIME_UNIT_NS, self.first_time
        return (first + self.time_steps[0]) * unit, (first + sum(self.time_steps)) * unit


class Decoder:
    def __init__(self) -> None:
        self.ended = False
        self._inflate = zlib.decompressobj(layout.RAW_DEFLATE)
        self._modules: list[Module | None] = [None]
        self._codes: list[Code] = []
        self._frames: list[RawFrame] = []
        self._frame_bytes = 0
        self._process: tuple[int, str, str, str, int] | None = None
        self._forget()

    def _forget(self) -> None:
        self._stacks = [b""]
        self._label_sets: list[Labels] = []
        self._stack_bytes = 0

    def decode(self, compressed: bytes) -> Block | None:
        """Take in one record, and return its window if it has one."""
        try:
            payload = self._inflate.decompress(compressed, layout.MAX_RECORD_BYTES)
            if self._inflate.unconsumed_tail or self._inflate.eof:
                raise ValueError("a record is too large, or ends the deflate stream")
            return self._read_entries(payload)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        except IndexError:
            raise ValueError("an entry refers to one that does not exist") from None

    def _read_entries(self, payload: bytes) -> Block | None:
        block = None
        notices: list[str] = []
        for tag, numbers, strings in layout.unpack_entries(payload):
            if block is not None or self.ended:
                raise ValueError("an entry follows the window or the end")
            if tag == layout.WINDOW.tag:
                block = self._window(numbers, strings, tuple(notices))
            elif tag == layout.STACKS.tag:
                self._add_stacks(numbers[0], strings)
            elif tag == layout.NOTICE.tag:
                notices.append(strings[0].decode())
            elif tag == layout.END.tag:
                self.ended = True
            elif tag == layout.FORGET.tag:
                self._forget()
            elif tag == layout.PROCESS.tag:
                command, mode, event = (string.decode() for string in strings)
                self._process = (numbers[0], command, mode, event, numbers[1])
            elif tag in (layout.LABEL_SET.tag, layout.TEXT_LABEL.tag, layout.NUMBER_LABEL.tag):
                self._stack_bytes += _OBJECT_BYTES + sum(map(len, strings))
                self._add_label(tag, numbers, strings)
            else:
                self._frame_bytes += _OBJECT_BYTES + sum(map(len, strings))
                self._add_frame(tag, numbers, strings)
            if max(self._frame_bytes, self._stack_bytes) > _MAX_TABLE_BYTES:
                raise ValueError("its tables are too large")
        return block

    def _add_frame(self, tag: int, numbers: tuple[Any, ...], strings: list[bytes]) -> None:
        if tag == layout.PYTHON_FRAME.tag:
            self._frames.append(PythonFrame(self._codes[numbers[0]], numbers[1]))
        elif tag == layout.NATIVE_FRAME.tag:
            module, address, start, role = numbers
            role = cast(Role, layout.ROLES[role])
            self._frames.append(NativeFrame(self._modules[module], address, start, role))
        elif tag == layout.NAMED_FRAME.tag:
            kind: Any = layout.NAMED_KINDS[numbers[1]]
            self._frames.append(NamedFrame(strings[0].decode(), kind, numbers[0]))
        elif tag == layout.CODE.tag:
            module_name, qualname, filename = (string.decode() for string in strings)
            self._codes.append(Code(module_name, qualname, filename, numbers[0]))
        else:
            path, build_id, image = strings
            # Both end up in file names, when debug files are looked for.
            if b"\0" in path or build_id.strip(b"0123456789abcdefABCDEF"):
                raise ValueError("a module has an impossible path or build id")
            module = Module._make((os.fsdecode(path), build_id.decode(), *numbers, image))
            self._modules.append(module)

    def _add_label(self, tag: int, numbers: tuple[Any, ...], strings: list[bytes]) -> None:
        if tag == layout.LABEL_SET.tag:
            self._label_sets.append(())
            return
        if len(self._label_sets[-1]) >= 256:
            raise ValueError("a sample has too many labels")
        labels = dict(self._label_sets[-1])
        labels[strings[0].decode()] = numbers[0] if numbers else strings[1].decode()
        self._label_sets[-1] = tuple(sorted(labels.items()))

    def _add_stacks(self, count: int, strings: list[bytes]) -> None:
        *planes, frames = strings
        bases, shares, lengths = (layout.unpack_column(it, count) for it in planes)
        if min(bases + shares + lengths, default=0) < 0 or 4 * sum(lengths) != len(frames):
            raise ValueError("the sizes of its stacks are wrong")
        if frames and max(unpack_stack(frames)) >= len(self._frames):
            raise IndexError
        self._stack_bytes += len(frames) + 4 * sum(shares) + count * _OBJECT_BYTES
        if self._stack_bytes > _MAX_TABLE_BYTES:
            raise ValueError("its tables are too large")
        stacks, start = self._stacks, 0
        for base, shared, length in zip(bases, shares, lengths, strict=True):
            root_at = len(stacks[base]) - 4 * shared
            if root_at < 0:
                raise IndexError
            stacks.append(frames[start : start + 4 * length] + stacks[base][root_at:])
            start += 4 * length

    def _window(
        self, numbers: tuple[Any, ...], strings: list[bytes], notices: tuple[str, ...]
    ) -> Block:
        start_ns, duration_ns, system_ns, first_time, count = numbers
        if self._process is None:
            raise ValueError("a window has no process")
        # Only a column with a byte in its last plane can hold a negative number.
        if any(len(strings[column]) > 7 * count for column in (0, 1, 5)):
            raise ValueError("an index or a time step is out of range")
        stacks, label_sets, counts, weights, walls_ns, steps = [
            layout.unpack_column(planes, count) for planes in strings
        ]
        if count and (max(stacks) >= len(self._stacks) or max(label_sets) >= len(self._label_sets)):
            raise IndexError
        return Block(
            Window(*self._process, start_ns, duration_ns, system_ns, notices),
            self._frames,
            self._stacks,
            self._label_sets,
            stacks,
            label_sets,
            counts,
            weights,
            walls_ns,
            first_time,
            steps,
        )
