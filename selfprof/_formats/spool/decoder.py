"""The records of one segment to blocks of rows. Raises ValueError at anything malformed."""

import zlib
from collections.abc import Callable
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

from selfprof._formats.spool import layout
from selfprof._formats.spool.levels import Heap, HeapChanges, has_heap, rows_of
from selfprof._formats.spool.missed import noting_missed_waits
from selfprof._formats.spool.promises import Promises
from selfprof._model import label_keys
from selfprof._model.profile import ProcessMemory, Reading, ValueType
from selfprof._model.recording import (
    BuiltinFrame,
    Code,
    Module,
    NamedFrame,
    NativeFrame,
    PythonFrame,
    RawFrame,
    Recording,
    Row,
    Window,
    unpack_stack,
    value_types_of,
)
from selfprof._support.pacing import breathe, paced
from selfprof._support.system import os
from selfprof._support.text import MAX_LABEL_KEY_BYTES, MAX_LABEL_VALUE_BYTES, Labels, valid_text

_MAX_TABLE_BYTES = 256 << 20  # of frames, and again of stacks and label sets
_OBJECT_BYTES = 120  # about what Python adds to each
_MAX_LABELS = 256
_MAX_VALUE_TYPES = 16
_MAX_NOTICES = 100
_MAX_READINGS = 1000

_new = tuple.__new__  # a NamedTuple's own constructor is twice as slow


class Block(NamedTuple):
    """One window's rows, in columns, sorted by time."""

    window: Window
    frames: list[RawFrame]  # these three tables are shared with other blocks
    stack_table: list[bytes]
    label_table: list[Labels]
    stacks: list[int]
    labels: list[int]
    values: list[tuple[int, ...]]
    first_time: int  # these two are in units of layout.TIME_UNIT_NS
    time_steps: list[int]
    heap: Heap | None = None

    def times_ns(self) -> list[int]:
        unit, first = layout.TIME_UNIT_NS, self.first_time
        return [(first + offset) * unit for offset in accumulate(self.time_steps)]

    def extent_ns(self) -> tuple[int, int]:
        """The times of the first and the last row."""
        unit, first = layout.TIME_UNIT_NS, self.first_time
        return (first + self.time_steps[0]) * unit, (first + sum(self.time_steps)) * unit

    def recording(self) -> Recording:
        stacks = map(self.stack_table.__getitem__, self.stacks)
        labels = map(self.label_table.__getitem__, self.labels)
        rows = zip(stacks, labels, self.values, self.times_ns(), strict=True)
        return Recording(self.window, self.frames, [_new(Row, it) for it in paced(rows)])


def decode_totals(segment: bytes) -> Recording:
    """What the store gives for a table of totals."""
    decoder = Decoder(layout.VERSION, Promises())
    blocks = [it for it in map(decoder.decode, layout.payloads_of(segment)) if it]
    parts = [it.recording() for it in blocks]
    notices = tuple(dict.fromkeys(it for part in parts for it in part.window.notices))
    rows = [row for part in parts for row in part.rows]
    if heap := blocks[0].heap:
        rows += rows_of([*heap.live_values(), *heap.peak_values()], parts[0].window.value_types)
    window = parts[0].window._replace(notices=notices)
    return noting_missed_waits(Recording(window, parts[0].frames, rows))


class Decoder:
    """Each kind of entry has a method, which takes the entry's numbers and then its strings."""

    def __init__(self, version: int, promises: Promises) -> None:
        self.ended = self.follows_dropped = False
        self._inflate = zlib.decompressobj(layout.RAW_DEFLATE) if version == 1 else None
        self._promises = promises
        self._modules: list[Module | None] = [None]
        self._codes: list[Code] = []
        self._frames: list[RawFrame] = []
        self._texts: dict[bytes, str] = {}  # many codes share each module and file
        self._frame_bytes = 0
        self._process: tuple[int, str, str, str, int] | None = None
        self._value_types: list[ValueType] = []
        self._has_wait_labels = False  # whether the wait labels' keys are selfprof's alone
        self._lasting_notices: dict[str, None] = {}
        self._notices: list[str] = []
        self._block: Block | None = None
        self._memory: ProcessMemory | None = None
        self._heap = HeapChanges(self._frames)
        self._forget()

    def decode(self, payload: bytes) -> Block | None:
        """Take in one record, and return its window if it has one."""
        self._block, self._memory, self._notices = None, None, []
        try:
            for tag, fields in layout.unpack_entries(self._inflated(payload)):
                breathe()
                if self._block is not None or self.ended:
                    raise ValueError("an entry follows the window or the end")
                self._METHODS[tag](self, *fields)
                if max(self._frame_bytes, self._stack_bytes) > _MAX_TABLE_BYTES:
                    raise ValueError("its tables are too large")
        except zlib.error as error:
            raise ValueError(str(error)) from None
        except IndexError:
            raise ValueError("an entry refers to one that does not exist") from None
        return self._block

    def _inflated(self, payload: bytes) -> bytes:
        if self._inflate:
            payload = self._inflate.decompress(payload, layout.MAX_RECORD_BYTES)
            if self._inflate.unconsumed_tail or self._inflate.eof:
                raise ValueError("a record is too large, or ends the deflate stream")
        return payload

    def _module(self, *fields: Any) -> None:
        *numbers, path, build_id, image = fields
        # Both end up in file names, when debug files are looked for.
        if b"\0" in path or build_id.strip(b"0123456789abcdefABCDEF"):
            raise ValueError("a module has an impossible path or build id")
        self._frame_bytes += _OBJECT_BYTES + len(path) + len(build_id) + len(image)
        self._modules.append(Module._make((os.fsdecode(path), build_id.decode(), *numbers, image)))

    def _code(self, first_line: int, module: bytes, name: bytes, file: bytes) -> None:
        self._frame_bytes += _OBJECT_BYTES + len(module) + len(name) + len(file)
        shared = self._texts.setdefault
        texts = shared(module, module.decode()), name.decode(), shared(file, file.decode())
        self._codes.append(_new(Code, (*texts, first_line)))

    def _python_frame(self, code: int, line: int) -> None:
        self._frame_bytes += _OBJECT_BYTES
        self._frames.append(_new(PythonFrame, (self._codes[code], line)))

    def _native_frame(self, module: int, address: int, start: int, role: int) -> None:
        self._frame_bytes += _OBJECT_BYTES
        frame = _new(NativeFrame, (self._modules[module], address, start, layout.ROLES[role]))
        self._frames.append(frame)
        if frame.module is None and frame.role != "eval":
            self._promises.await_address(address, self._frames)

    def _builtin_frame(self, code: int, module: int, address: int, role: int) -> None:
        self._frame_bytes += _OBJECT_BYTES
        names = self._codes[code][:2]
        self._frames.append(
            BuiltinFrame(*names, self._modules[module], address, layout.ROLES[role])
        )

    def _named_frame(self, address: int, kind: int, name: bytes) -> None:
        self._frame_bytes += _OBJECT_BYTES + len(name)
        self._frames.append(frame := NamedFrame(name.decode(), layout.NAMED_KINDS[kind], address))
        if frame.kind == "kernel" and not name:
            self._promises.await_address(address, self._frames)

    def _address_name(self, address: int, name: bytes) -> None:
        self._frame_bytes += len(name)
        self._promises.name_address(address, name.decode())

    def _label_set(self) -> None:
        self._stack_bytes += _OBJECT_BYTES
        self._label_sets.append(((label_keys.STATE, "running"),) if self._has_wait_labels else ())

    def _text_label(self, key: bytes, value: bytes) -> None:
        self._set_label(self._users_key(key), _label_text(value, MAX_LABEL_VALUE_BYTES))

    def _number_label(self, value: int, key: bytes) -> None:
        self._set_label(self._users_key(key), value)

    def _wait_label(self, key: bytes, value: bytes) -> None:
        self._set_label(key.decode(), _label_text(value, MAX_LABEL_VALUE_BYTES))

    def _users_key(self, encoded: bytes) -> str:
        key = _label_text(encoded, MAX_LABEL_KEY_BYTES)
        if not (self._has_wait_labels and key in label_keys.OF_WAITS):
            return key
        notice = f"wall mode has a label {key} of its own, so yours is named user_{key}"
        self._lasting_notices[notice] = None
        return f"user_{key}"

    def _set_label(self, key: str, value: str | int) -> None:
        if len(self._label_sets[-1]) >= _MAX_LABELS:
            raise ValueError("a sample has too many labels")
        self._stack_bytes += _OBJECT_BYTES + len(key) + len(str(value))
        self._label_sets[-1] = tuple(sorted({**dict(self._label_sets[-1]), key: value}.items()))

    def _request(self, number: int) -> None:
        if not self._label_sets:
            raise IndexError
        self._stack_bytes += _OBJECT_BYTES
        self._promises.await_request(number, self._label_sets)

    def _request_labels(self, number: int, entries: bytes) -> None:
        self._label_sets.append(())
        for tag, fields in layout.unpack_entries(entries):
            if tag not in (layout.TEXT_LABEL.tag, layout.NUMBER_LABEL.tag):
                raise ValueError("a request has something other than labels")
            self._METHODS[tag](self, *fields)
        self._promises.label_request(number, self._label_sets.pop())

    def _stacks_in_planes(self, count: int, *columns: bytes) -> None:
        added = sum(layout.unpack_column(columns[2], count))
        if not 0 <= 4 * added <= layout.MAX_RECORD_BYTES:
            raise ValueError("the sizes of its stacks are wrong")
        self._stacks_in_words(count, *columns[:3], bytes(layout.join_planes(columns[3], added, 4)))

    def _stacks_in_words(self, count: int, *columns: bytes) -> None:
        *planes, frames = columns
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

    def _forget(self) -> None:
        self._stacks = [b""]
        self._label_sets: list[Labels] = []
        self._stack_bytes = 0

    def _begin_process(self, pid: int, period: int, *texts: bytes) -> None:
        command, mode, event = (it.decode() for it in texts)
        self._process = (pid, command, mode, event, period)
        self._value_types = list(value_types_of(mode, event)) if self._inflate else []
        self._has_wait_labels = mode == "wall" and not self._inflate

    def _value_type(self, name: bytes, unit: bytes) -> None:
        if len(self._value_types) >= _MAX_VALUE_TYPES:
            raise ValueError("a row has too many values")
        self._value_types.append(ValueType(name.decode(), unit.decode()))

    def _notice(self, text: bytes) -> None:
        self._notices.append(text.decode())

    def _lasting_notice(self, text: bytes) -> None:
        if len(self._lasting_notices) < _MAX_NOTICES:
            self._lasting_notices[text.decode()] = None

    def _dropped(self) -> None:
        self.follows_dropped = True

    def _end(self) -> None:
        self.ended = True
        self._promises.clear()

    def _begin_memory(self, identity: int, resident_at_start: int, allocators: bytes) -> None:
        if self._process is None or len(allocators) > 200 or not allocators.isascii():
            raise ValueError("a memory entry is out of place, or has impossible names")
        names = tuple(filter(str.isalnum, allocators.decode().split()))
        self._memory = ProcessMemory(self._process[0], identity, resident_at_start, names, ())

    def _reading(self, *numbers: int) -> None:
        if self._memory is None or len(self._memory.readings) >= _MAX_READINGS:
            raise ValueError("a reading of memory is out of place")
        self._memory = self._memory._replace(readings=(*self._memory.readings, Reading(*numbers)))

    def _levels(self, *fields: Any) -> None:
        if self._memory or not has_heap(tuple(self._value_types)):
            raise ValueError("the heap's changes are out of place")
        self._window_of_vectors(*fields)
        block, self._block = self._block, None
        self._heap.add(block.recording().rows if block else ())

    def _window_of_vectors(self, *fields: Any) -> None:
        *times, count, distinct, stacks, labels, indexes, steps, numbers = fields
        width = len(self._value_types)
        if distinct > count:
            raise ValueError("a column is too long")
        flat = memoryview(layout.join_planes(numbers, distinct * width, 8)).cast("q").tolist()
        vectors = list(zip(*[iter(flat)] * width, strict=True))
        values = list(map(vectors.__getitem__, layout.unpack_indexes(indexes, count)))
        self._add_window(times, stacks, labels, values, steps)

    def _window_of_columns(self, *fields: Any) -> None:
        *times, count, stacks, labels, counts, weights, walls_ns, steps = fields
        columns = [layout.unpack_column(it, count) for it in (counts, weights, walls_ns)]
        if len(self._value_types) > len(columns):
            raise ValueError("a row has too few values")
        values = list(zip(*columns[: len(self._value_types)], strict=True))
        self._add_window(times, stacks, labels, values, steps)

    def _add_window(
        self,
        times: list[int],
        stack_planes: bytes,
        label_planes: bytes,
        values: list[tuple[int, ...]],
        step_planes: bytes,
    ) -> None:
        if self._process is None or not self._value_types:
            raise ValueError("a window has no process")
        start_ns, duration_ns, system_ns, first_time = times
        stacks, labels, steps = (
            layout.unpack_indexes(it, len(values))
            for it in (stack_planes, label_planes, step_planes)
        )
        if values and (max(stacks) >= len(self._stacks) or max(labels) >= len(self._label_sets)):
            raise IndexError
        notices, types = (*self._lasting_notices, *self._notices), tuple(self._value_types)
        window = Window(*self._process, start_ns, duration_ns, system_ns, notices, types)
        if self._inflate:
            window = window._replace(counts_requests=False)
        heap = None
        if self._memory and self._memory.readings:
            window = window._replace(memory=self._memory)
            heap = self._heap.end_window() if has_heap(types) else None
        tables = (self._frames, self._stacks, self._label_sets)
        self._block = Block(window, *tables, stacks, labels, values, first_time, steps, heap)
        self._promises.advance(start_ns + duration_ns)

    _METHODS: ClassVar[dict[int, Callable[..., None]]] = {
        layout.MODULE.tag: _module,
        layout.CODE.tag: _code,
        layout.PYTHON_FRAME.tag: _python_frame,
        layout.NATIVE_FRAME.tag: _native_frame,
        layout.BUILTIN_FRAME.tag: _builtin_frame,
        layout.NAMED_FRAME.tag: _named_frame,
        layout.ADDRESS_NAME.tag: _address_name,
        layout.LABEL_SET.tag: _label_set,
        layout.TEXT_LABEL.tag: _text_label,
        layout.NUMBER_LABEL.tag: _number_label,
        layout.WAIT_LABEL.tag: _wait_label,
        layout.REQUEST.tag: _request,
        layout.REQUEST_LABELS.tag: _request_labels,
        layout.STACKS.tag: _stacks_in_planes,
        layout.FORGET.tag: _forget,
        layout.PROCESS.tag: _begin_process,
        layout.VALUE_TYPE.tag: _value_type,
        layout.NOTICE.tag: _notice,
        layout.LASTING_NOTICE.tag: _lasting_notice,
        layout.DROPPED.tag: _dropped,
        layout.WINDOW.tag: _window_of_vectors,
        layout.LEVELS.tag: _levels,
        layout.MEMORY.tag: _begin_memory,
        layout.READING.tag: _reading,
        layout.END.tag: _end,
        layout.STACKS_OF_VERSION_1.tag: _stacks_in_words,
        layout.WINDOW_OF_VERSION_1.tag: _window_of_columns,
    }


def _label_text(encoded: bytes, max_bytes: int) -> str:
    """The store keeps a label as the program gave it."""
    return valid_text(encoded.decode("utf-8", "surrogatepass"), max_bytes)
