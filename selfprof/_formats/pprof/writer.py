"""ProfileData to gzipped profile.proto.

Serialized messages concatenate, so the profile is written in slices, none of which holds the
GIL for long.
"""

import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from selfprof._formats.pprof import schema
from selfprof._model.errors import Error
from selfprof._model.operations import Memo, aggregate, numbering
from selfprof._model.pacing import breathe
from selfprof._model.profile import Location, Mapping, ProfileData, Sample, ValueType
from selfprof._model.recording import Labels

_SLICE_ITEMS = 256
_GZIP = 16 + zlib.MAX_WBITS
_EMPTY_LABEL = None  # index 0 means "no text", so an empty label needs a second empty string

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
        self._new_message = schema.profile_class()
        self._gzip = zlib.compressobj(1, wbits=_GZIP)
        self._output: list[bytes] = []
        self._strings: Memo[str | None, int] = numbering()
        self._strings[""]
        self._mappings: Memo[Mapping, int] = numbering(1)
        self._functions: Memo[tuple[str, str, str, int], int] = numbering(1)
        self._locations: Memo[int, int] = numbering(1)
        self._labels = Memo(self._serialize_labels)

    def write(self) -> bytes:
        # Each table is complete once those before it are written.
        self._write([self._data], self._add_header)
        self._write(self._data.samples, self._add_sample)
        self._write(self._locations, self._add_location)
        self._write(self._functions, self._add_function)
        self._write(self._mappings or [Mapping(schema.KIND_MAPPINGS["python"])], self._add_mapping)
        self._write(self._strings, self._add_string)
        return b"".join([*self._output, self._gzip.flush()])

    def _write(self, items: Iterable[_Item], add: Callable[[Any, _Item], None]) -> None:
        message = self._new_message()
        serialized = []
        for number, item in enumerate(items, 1):
            add(message, item)
            breathe()
            if number % _SLICE_ITEMS == 0:
                serialized.append(message.SerializeToString())
                message = self._new_message()
                # zlib drops the GIL, and getting it back from a busy thread takes milliseconds.
                if len(serialized) == 32:
                    self._output.append(self._gzip.compress(b"".join(serialized)))
                    serialized.clear()
        serialized.append(message.SerializeToString())
        self._output.append(self._gzip.compress(b"".join(serialized)))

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

    def _add_sample(self, message: Any, sample: Sample) -> None:
        added = message.sample.add()
        added.MergeFromString(self._labels[sample.labels])
        added.location_id.extend(list(map(self._locations.__getitem__, sample.stack)))
        added.value.extend(sample.values)

    def _serialize_labels(self, labels: Labels) -> bytes:
        message = self._new_message()
        sample = message.sample.add()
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
        added = message.location.add(
            id=self._locations[index],
            mapping_id=self._mappings[_mapping_of(location)],
            address=location.address,
        )
        for frame in location.frames:
            # Where the two names are equal, pprof cuts whatever looks like C++ arguments.
            at_risk = frame.system_name == frame.name and not frame.name.isidentifier()
            system_name = "" if at_risk or frame.kind == "python" else frame.system_name
            function = (frame.name, system_name, frame.filename, frame.first_line)
            added.line.add(function_id=self._functions[function], line=frame.line)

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


def _mapping_of(location: Location) -> Mapping:
    frame = location.frames[-1]
    if frame.kind == "native" and (location.mapping or frame.library):
        return location.mapping or Mapping(frame.library)
    return Mapping(schema.KIND_MAPPINGS[frame.kind])
