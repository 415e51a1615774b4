"""ProfileData to gzipped profile.proto, whose fields schema.py lists.

This runs in serving processes, where the protobuf package would add 5 MB and double the time.
Only two kinds of field are needed: a number, and bytes with their length.
"""

import zlib
from collections.abc import Iterable, Iterator
from operator import itemgetter

from selfprof._formats.pprof import schema
from selfprof._model.profile import Location, Mapping, ProfileData, ValueType
from selfprof._support.errors import Error
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe, paced
from selfprof._support.text import Labels

_SLICE_BYTES = 64 << 10  # takes zlib a few milliseconds, without the GIL
_GZIP = 16 + zlib.MAX_WBITS
_EMPTY_LABEL = None  # index 0 means "no text", so an empty label needs a second empty string
_KIND_MAPPINGS = {kind: Mapping(path) for kind, path in schema.KIND_MAPPINGS.items()}
_ONE_BYTE = [bytes([number]) for number in range(0x80)]


def encode(data: ProfileData) -> bytes:
    if data.samples and data.samples[0].time_ns:
        from selfprof._model.operations import aggregate

        data = aggregate(data)
    gzip, pending, output = zlib.compressobj(1, wbits=_GZIP), bytearray(), []
    for field in _Writer(data).fields():
        breathe()
        pending += field
        if len(pending) >= _SLICE_BYTES:
            output.append(gzip.compress(pending))
            pending.clear()
    return b"".join([*output, gzip.compress(pending), gzip.flush()])


class _Writer:
    def __init__(self, data: ProfileData) -> None:
        self._data = data
        self._strings: Memo[str | None, int] = numbering()
        self._strings[""]
        self._mappings: Memo[Mapping, int] = numbering(1)
        self._functions: Memo[tuple[str, str, str, str, int], int] = numbering(1)
        self._varints = Memo(_varint)

    def fields(self) -> Iterator[bytes]:
        """Those of a Profile. Each table is complete once those before it are written."""
        # Only locations in use are written: what was filtered out must not stay in the file.
        locations, used = self._data.locations, set[int]()
        for sample in paced(self._data.samples):
            used.update(sample.stack)
        self._mappings[_main_mapping(map(locations.__getitem__, used))]
        yield self._header()
        ids = [b""] * len(locations)
        for index in sorted(used):
            ids[index] = _varint(index + 1)
            yield self._location(ids[index], locations[index])
        yield from self._samples(ids)
        yield from map(self._function, self._functions)
        yield from map(self._mapping, self._mappings)
        for text in self._strings:
            yield _bytes(6, (text or "").encode("utf-8", "backslashreplace"))

    def _header(self) -> bytes:
        data, comments = self._data, list(self._data.notices)
        if data.command:
            comments.append(schema.COMMAND_COMMENT + data.command)
        if data.system_ns:
            comments.append(f"{schema.SYSTEM_COMMENT}{data.system_ns}")
        fields = [
            *(_bytes(1, self._value_type(it)) for it in data.value_types),
            _number(9, _signed(data.start_ns)),
            _number(10, _signed(data.duration_ns)),
            _bytes(11, self._value_type(data.period_type)),
            _number(12, _signed(data.period)),
            *(_number(13, self._strings[it]) for it in comments),
            _number(14, self._strings[data.value_types[-1].name]),
        ]
        return b"".join(fields)

    def _value_type(self, value_type: ValueType) -> bytes:
        return _numbers(self._strings[value_type.name], self._strings[value_type.unit])

    # The next two make most of a file, so their tags are spelled out: 8 times the field's number,
    # plus 2 if it has a length.

    def _samples(self, ids: list[bytes]) -> Iterator[bytes]:
        varint, value_fields, label_fields = self._varints, Memo(_values), Memo(self._labels)
        for stack, labels, values, _ in self._data.samples:
            packed = b"".join(itemgetter(*stack)(ids)) if len(stack) > 1 else ids[stack[0]]
            rest = value_fields[values] + label_fields[labels]
            sample = b"\x0a%b%b%b" % (varint[len(packed)], packed, rest)
            yield b"\x12%b%b" % (varint[len(sample)], sample)

    def _location(self, its_id: bytes, location: Location) -> bytes:
        varint = self._varints
        fields = b"\x08%b\x10%b" % (its_id, varint[self._mappings[_mapping_of(location)]])
        if location.address:
            fields += b"\x18" + _varint(location.address)
        for name, kind, filename, number, first_line, _, system_name in location.frames:
            function = self._functions[name, kind, system_name, filename, first_line]
            line = b"\x08%b\x10%b" % (varint[function], varint[number])
            fields += b"\x22%c%b" % (len(line), line)
        return b"\x22%b%b" % (varint[len(fields)], fields)

    def _labels(self, labels: Labels) -> bytes:
        fields = []
        for key, value in labels:
            name = self._strings[key]
            if isinstance(value, str):
                label = _numbers(name, self._strings[value or _EMPTY_LABEL])
            else:
                # pprof drops a zero that has no unit, and takes these two keys for byte counts.
                needs_unit = value == 0 or key in ("request", "alignment")
                label = _numbers(name, 0, _signed(value), name if needs_unit else 0)
            fields.append(_bytes(3, label))
        return b"".join(fields)

    def _function(self, function: tuple[str, str, str, str, int]) -> bytes:
        name, kind, system_name, filename, first_line = function
        # Where the two names are equal, pprof cuts whatever looks like C++ arguments.
        if kind == "python" or (system_name == name and not name.isidentifier()):
            system_name = ""
        texts = map(self._strings.__getitem__, (name, system_name, filename))
        return _bytes(5, _numbers(self._functions[function], *texts, first_line))

    def _mapping(self, mapping: Mapping) -> bytes:
        extent = mapping.start, mapping.end, mapping.file_offset
        texts = self._strings[mapping.path], self._strings[mapping.build_id]
        has_everything = [True] * 4  # so that pprof looks nothing up
        return _bytes(3, _numbers(self._mappings[mapping], *extent, *texts, *has_everything))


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


def _values(values: tuple[int, ...]) -> bytes:
    return _bytes(2, b"".join([_varint(_signed(it)) for it in values]))


def _numbers(*numbers: int) -> bytes:
    """Fields 1, 2 and so on. Those that are zero are left out."""
    return b"".join([_ONE_BYTE[8 * at] + _varint(it) for at, it in enumerate(numbers, 1) if it])


def _number(field: int, number: int) -> bytes:
    return _ONE_BYTE[8 * field] + _varint(number)


def _bytes(field: int, content: bytes) -> bytes:
    return _ONE_BYTE[8 * field + 2] + _varint(len(content)) + content


def _signed(number: int) -> int:
    if number >= 1 << 63:
        raise _too_large(number)
    return number


def _varint(number: int) -> bytes:
    if 0 <= number < 1 << 14:
        return _ONE_BYTE[number] if number < 0x80 else b"%c%c" % (number & 127 | 128, number >> 7)
    if not -(1 << 63) <= number < 1 << 64:
        raise _too_large(number)
    number, digits = number % (1 << 64), []
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _too_large(number: int) -> Error:
    return Error(f"the profile does not fit in a pprof file: {number} needs over 64 bits")
