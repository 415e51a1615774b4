"""ProfileData to gzipped profile.proto.

Serialized messages concatenate, so the profile is written in slices, none of which holds the
GIL for long.
"""

import zlib
from collections.abc import Callable, Iterable
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

from selfprof._formats.pprof import schema
from selfprof._model.errors import Error
from selfprof._model.operations import Memo, aggregate, numbering
from selfprof._model.pacing import breathe
from selfprof._model.profile import Frame, Location, Mapping, ProfileData, ValueType
from selfprof._model.recording import Labels

_SLICE_ITEMS = 64
_SLICE_BYTES = 16 << 10  # takes zlib about a millisecond
_GZIP = 16 + zlib.MAX_WBITS
_EMPTY_LABEL = None  # index 0 means "no text", so an empty label needs a second empty string
_KIND_MAPPINGS = {kind: Mapping(path) for kind, path in schema.KIND_MAPPINGS.items()}

_SAMPLE_TAG = b"\x12"  # Profile.sample
_STACK_TAG = b"\x0a"  # Sample.location_id, packed

_Item = TypeVar("_Item")


def encode(data: ProfileData) -> bytes:
    if data.samples and data.samples[0].time_ns:
        data = aggregate(data)
    try:
        return _Writer(data).write()
    except ValueError as error:
        raise Error(f"the profile does not fit in a pprof file: {error}") from error


class _Writer:
    def __init__(self, data: ProfileData) -> None:
        self._data = data
        self._classes = schema.classes()
        self._gzip = zlib.compressobj(1, wbits=_GZIP)
        self._pending = bytearray()
        self._output: list[bytes] = []
        self._strings: Memo[str | None, int] = numbering()
        self._strings[""]
        self._mappings: Memo[Mapping, int] = numbering(1)
        self._functions: Memo[tuple[str, str, str, int], int] = numbering(1)
        self._packed_ids = [b""] * len(data.locations)

    def write(self) -> bytes:
        # Only locations in use are written: what was filtered out must not stay in the file.
        used: set[int] = set()
        for sample in self._data.samples:
            used.update(sample.stack)
            breathe()
        self._mappings[_main_mapping(map(self._data.locations.__getitem__, used))]
        # Each table is complete once those before it are written.
        self._write([self._data], self._add_header)
        self._write(filter(used.__contains__, range(len(self._packed_ids))), self._add_location)
        self._write_samples()
        self._write(self._functions, self._add_function)
        self._write(self._mappings, self._add_mapping)
        self._write(self._strings, self._add_string)
        return b"".join([*self._output, self._gzip.compress(self._pending), self._gzip.flush()])

    def _write(self, items: Iterable[_Item], add: Callable[[Any, _Item], None]) -> None:
        remaining = iter(items)
        while some := list(islice(remaining, _SLICE_ITEMS)):
            message = self._classes.profile()
            for item in some:
                add(message, item)
            self._emit(message.SerializeToString())

    def _write_samples(self) -> None:
        """Stacks are most of a file, and joining packed ids is much faster than protobuf."""
        ids, size = self._packed_ids, Memo(_varint)
        value_bytes, label_bytes = Memo(self._serialize_values), Memo(self._serialize_labels)
        for stack, labels, values, _ in self._data.samples:
            packed = b"".join(itemgetter(*stack)(ids)) if len(stack) > 1 else ids[stack[0]]
            fields = _STACK_TAG, size[len(packed)], packed, value_bytes[values], label_bytes[labels]
            sample = b"".join(fields)
            self._emit(b"".join((_SAMPLE_TAG, size[len(sample)], sample)))

    def _emit(self, serialized: bytes) -> None:
        self._pending += serialized
        breathe()
        while len(self._pending) >= _SLICE_BYTES:
            self._output.append(self._gzip.compress(self._pending[:_SLICE_BYTES]))
            del self._pending[:_SLICE_BYTES]
            breathe()

    def _add_header(self, message: Any, data: ProfileData) -> None:
        for value_type in data.value_types:
            self._set_type(message.sample_type.add(), value_type)
        self._set_type(message.period_type, data.period_type)
        message.default_sample_type = self._strings[data.value_types[-1].name]
        message.period = data.period
        message.time_nanos = data.start_ns
        message.duration_nanos = data.duration_ns
        comments = list(data.notices)
        if data.command:
            comments.append(schema.COMMAND_COMMENT + data.command)
        if data.system_ns:
            comments.append(f"{schema.SYSTEM_COMMENT}{data.system_ns}")
        message.comment.extend([self._strings[comment] for comment in comments])

    def _set_type(self, field: Any, value_type: ValueType) -> None:
        field.type = self._strings[value_type.name]
        field.unit = self._strings[value_type.unit]

    def _serialize_values(self, values: tuple[int, ...]) -> bytes:
        serialized: bytes = self._classes.sample(value=values).SerializeToString()
        return serialized

    def _serialize_labels(self, labels: Labels) -> bytes:
        sample = self._classes.sample()
        for key, value in labels:
            label = sample.label.add(key=self._strings[key])
            if isinstance(value, str):
                label.str = self._strings[value or _EMPTY_LABEL]
            else:
                label.num = value
                # pprof drops a zero that has no unit, and takes these two keys for byte counts.
                if value == 0 or key in ("request", "alignment"):
                    label.num_unit = label.key
        serialized: bytes = sample.SerializeToString()
        return serialized

    def _add_location(self, message: Any, index: int) -> None:
        location = self._data.locations[index]
        self._packed_ids[index] = _varint(index + 1)
        added = message.location.add()
        added.id = index + 1
        added.mapping_id = self._mappings[_mapping_of(location)]
        if location.address:
            added.address = location.address
        for frame in location.frames:
            line = added.line.add()
            line.function_id = self._functions[_function_of(frame)]
            line.line = frame.line

    def _add_function(self, message: Any, function: tuple[str, str, str, int]) -> None:
        name, system_name, filename, first_line = function
        message.function.add(
            id=self._functions[function],
            name=self._strings[name],
            system_name=self._strings[system_name],
            filename=self._strings[filename],
            start_line=first_line,
        )

    def _add_mapping(self, message: Any, mapping: Mapping) -> None:
        # The flags say that there is nothing left for pprof to look up.
        message.mapping.add(
            id=self._mappings[mapping],
            memory_start=mapping.start,
            memory_limit=mapping.end,
            file_offset=mapping.file_offset,
            filename=self._strings[mapping.path],
            build_id=self._strings[mapping.build_id],
            has_functions=True,
            has_filenames=True,
            has_line_numbers=True,
            has_inline_frames=True,
        )

    def _add_string(self, message: Any, text: str | None) -> None:
        message.string_table.append((text or "").encode("utf-8", "backslashreplace"))


def _main_mapping(locations: Iterable[Location]) -> Mapping:
    """pprof heads its reports with the first mapping, which should not be just any library."""
    mappings = dict.fromkeys([it.mapping for it in locations if it.mapping])
    programs = (it for it in mappings if it.path.startswith("/") and ".so" not in it.path)
    return next(programs, _KIND_MAPPINGS["python"])


def _mapping_of(location: Location) -> Mapping:
    frame = location.frames[-1]
    if frame.kind == "native" and (location.mapping or frame.library):
        return location.mapping or Mapping(frame.library)
    return _KIND_MAPPINGS[frame.kind]


def _function_of(frame: Frame) -> tuple[str, str, str, int]:
    name, kind, filename, _, first_line, _, system_name = frame
    # Where the two names are equal, pprof cuts whatever looks like C++ arguments.
    if kind == "python" or (system_name == name and not name.isidentifier()):
        system_name = ""
    return name, system_name, filename, first_line


def _varint(number: int) -> bytes:
    digits = []
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)
