"""ProfileData to gzipped profile.proto.

Serialized messages can be joined, so it is made in pieces. None of them holds the GIL for long.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

from selfprof._formats.pprof import memory, requests, schema
from selfprof._model.operations import aggregate
from selfprof._model.profile import IndexedSample, Location, Mapping, ProfileData, ValueType
from selfprof._support.errors import Error
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import batches, paced
from selfprof._support.text import Labels

_SLICE_BYTES = 64 << 10  # takes zlib a few milliseconds, without the GIL
_GZIP = 16 + zlib.MAX_WBITS
_EMPTY_LABEL = None  # index 0 means "no text", so an empty label needs a second empty string
_KIND_MAPPINGS = {kind: Mapping(path) for kind, path in schema.KIND_MAPPINGS.items()}

_Item = TypeVar("_Item")
_Function = tuple[str, str, str, str, int]  # name, kind, system name, file and first line


def encode(data: ProfileData) -> bytes:
    if data.samples and data.samples[0].time_ns:
        data = aggregate(data)
    gzip, pending, output = zlib.compressobj(1, wbits=_GZIP), bytearray(), []
    try:
        for piece in _Writer(data).pieces():
            pending += piece
            if len(pending) >= _SLICE_BYTES:
                output.append(gzip.compress(pending))
                pending.clear()
    except (ValueError, OverflowError) as error:
        raise Error(f"the profile does not fit in a pprof file: {error}") from None
    return b"".join([*output, gzip.compress(pending), gzip.flush()])


def _in_pieces(add: Callable[[Any, _Item], object], items: Iterable[_Item]) -> Iterator[bytes]:
    for some in batches(items):
        message = schema.Profile()
        for item in some:
            add(message, item)
        yield message.SerializeToString()


class _Writer:
    """The ids of each table count up from 1, as Parca wants them."""

    def __init__(self, data: ProfileData) -> None:
        self._data = data
        self._strings: Memo[str | None, int] = numbering()
        self._strings[""]
        self._mappings: Memo[Mapping, int] = numbering(1)
        self._functions: Memo[_Function, int] = numbering(1)
        self._location_ids = [0] * len(data.locations)
        self._labels: dict[Labels, bytes] = {}

    def pieces(self) -> Iterator[bytes]:
        """Each table is complete once those before it are written."""
        # Only locations in use are written: what was filtered out must not stay in the file.
        used = set[int]()
        for sample in paced(self._data.samples):
            used.update(sample.stack)
        self._mappings[_main_mapping(map(self._data.locations.__getitem__, used))]
        yield self._header()
        yield from _in_pieces(self._add_location, enumerate(sorted(used), 1))
        yield from _in_pieces(self._add_sample, self._data.samples)
        yield from _in_pieces(self._add_function, self._functions.items())
        yield from _in_pieces(self._add_mapping, self._mappings.items())
        yield from _in_pieces(_add_string, self._strings)

    def _header(self) -> bytes:
        data, comments = self._data, list(self._data.notices)
        if data.command:
            comments.append(schema.COMMAND_COMMENT + data.command)
        if data.system_ns:
            comments.append(f"{schema.SYSTEM_COMMENT}{data.system_ns}")
        if data.covered_ns < data.duration_ns:
            comments.append(f"{schema.ELAPSED_COMMENT}{data.elapsed_ns} of {data.duration_ns}")
        comments += map(memory.to_comment, data.memory)
        if data.requests is not None:
            comments.append(requests.to_comment(data))
        message = schema.Profile(
            sample_type=[self._value_type(it) for it in data.value_types],
            time_nanos=data.start_ns,
            duration_nanos=data.duration_ns,
            period_type=self._value_type(data.period_type),
            period=data.period,
            comment=[self._strings[it] for it in comments],
            default_sample_type=self._strings[data.value_types[-1].name],
        )
        return bytes(message.SerializeToString())

    def _value_type(self, value_type: ValueType) -> dict[str, int]:
        return {"type": self._strings[value_type.name], "unit": self._strings[value_type.unit]}

    def _add_location(self, message: Any, numbered: tuple[int, int]) -> None:
        its_id, index = numbered
        self._location_ids[index], location = its_id, self._data.locations[index]
        mapping = self._mappings[_mapping_of(location)]
        lines = message.location.add(id=its_id, mapping_id=mapping, address=location.address).line
        for name, kind, filename, line, first_line, _, system_name in location.frames:
            function = self._functions[name, kind, system_name, filename, first_line]
            lines.add(function_id=function, line=line)

    def _add_sample(self, message: Any, sample: IndexedSample) -> None:
        stack, labels, values, _ = sample
        ids = itemgetter(*stack)(self._location_ids)
        added = message.sample.add(location_id=ids if len(stack) > 1 else (ids,), value=values)
        added.MergeFromString(self._labels.get(labels) or self._serialize_labels(labels))

    def _serialize_labels(self, labels: Labels) -> bytes:
        sample = schema.Profile().sample.add()
        for key, value in labels:
            name = self._strings[key]
            if isinstance(value, str):
                sample.label.add(key=name, str=self._strings[value or _EMPTY_LABEL])
            else:
                # pprof drops a zero that has no unit, and takes these two keys for byte counts.
                needs_unit = value == 0 or key in ("request", "alignment")
                sample.label.add(key=name, num=value, num_unit=name if needs_unit else 0)
        return self._labels.setdefault(labels, sample.SerializeToString())

    def _add_function(self, message: Any, numbered: tuple[_Function, int]) -> None:
        (name, kind, system_name, filename, first_line), its_id = numbered
        # Where the two names are equal, pprof cuts whatever looks like C++ arguments.
        if kind == "python" or (system_name == name and not name.isidentifier()):
            system_name = ""
        message.function.add(
            id=its_id,
            name=self._strings[name],
            system_name=self._strings[system_name],
            filename=self._strings[filename],
            start_line=first_line,
        )

    def _add_mapping(self, message: Any, numbered: tuple[Mapping, int]) -> None:
        mapping, its_id = numbered
        message.mapping.add(
            id=its_id,
            memory_start=mapping.start,
            memory_limit=mapping.end,
            file_offset=mapping.file_offset,
            filename=self._strings[mapping.path],
            build_id=self._strings[mapping.build_id],
            has_functions=True,  # these four keep pprof from looking anything up
            has_filenames=True,
            has_line_numbers=True,
            has_inline_frames=True,
        )


def _add_string(message: Any, text: str | None) -> None:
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
