"""Uncompressed profile.proto, ours or another producer's, to ProfileData."""

import os
from typing import Any

from selfprof._formats.pprof import memory, requests, schema
from selfprof._model.memory import joined
from selfprof._model.profile import (
    INUSE_SPACE,
    Frame,
    IndexedSample,
    Kind,
    Location,
    Mapping,
    ProcessMemory,
    ProfileData,
    ValueType,
)
from selfprof._support.errors import FormatError
from selfprof._support.memo import Memo
from selfprof._support.pacing import breathe
from selfprof._support.text import Labels

MAX_ENTRIES = 4_000_000  # samples, locations, functions and strings together

_KINDS = {path: kind for kind, path in schema.KIND_MAPPINGS.items()}
_NO_STACK = Location((Frame("[no stack]", "marker"),))
_ADDED_LEVELS = (
    "another tool has added up the intervals of one process, so live and peak memory are too high"
)
_NOT_PPROF = "not a pprof profile, a spool or folded stacks"


def decode(content: bytes, *, header_only: bool = False) -> ProfileData:
    """With `header_only` it has no samples, and takes a small part of the time."""
    _check_outline(content)
    message = schema.Profile()
    try:
        message.ParseFromString(content)
    except schema.DecodeError:
        raise FormatError(f"damaged, or {_NOT_PPROF}") from None
    if not message.sample_type:
        raise FormatError(f"{_NOT_PPROF} (it has no sample types)")
    if header_only:
        del message.sample[:], message.location[:], message.function[:]
    try:
        return _convert(message)
    except KeyError:
        raise FormatError(
            "damaged or cut short: it refers to a string, function or location that it lacks"
        ) from None


def _check_outline(content: bytes) -> None:
    """Count the top-level fields: parsing makes a hundred bytes out of one that takes two."""
    position, size = 0, len(content)
    try:
        for _ in range(MAX_ENTRIES):
            if position >= size:
                break
            tag = content[position]
            if not 8 <= tag < 0x80:
                if tag < 8:
                    raise FormatError(_NOT_PPROF)
                position = _varint(content, position)[1] - 1
            if tag & 5:  # profile.proto has only numbers (0) and fields with a length (2)
                raise FormatError(f"damaged, or {_NOT_PPROF}")
            number = content[position + 1]
            position += 2
            if number >= 0x80:
                number, position = _varint(content, position - 1)
                breathe()
            if tag & 2:
                position += number
        else:
            raise FormatError(f"too large: it has over {MAX_ENTRIES:,} samples and other entries")
    except IndexError:
        position = size + 1
    if position > size:
        raise FormatError(f"cut short, or {_NOT_PPROF}")


def _varint(content: bytes, position: int) -> tuple[int, int]:
    number = 0
    for index in range(10):
        byte = content[position + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise FormatError(f"damaged, or {_NOT_PPROF}")


def _convert(message: Any) -> ProfileData:
    # Dictionaries throughout, so that any bad reference, a negative one too, is a KeyError.
    strings = {
        index: text.decode("utf-8", "backslashreplace")
        for index, text in enumerate(message.string_table)
    }
    if strings[0]:
        raise FormatError(f"{_NOT_PPROF} (its first string is not empty)")
    types = [ValueType(strings[it.type], strings[it.unit]) for it in message.sample_type]
    default = strings[message.default_sample_type]
    order = sorted(range(len(types)), key=lambda column: types[column].name == default)
    locations = _locations(message, strings)
    indexes = {number: index for index, number in enumerate(locations)}
    labels_of = Memo[tuple[tuple[int, int, int], ...], Labels](lambda raw: _labels(raw, strings))
    samples = []
    for sample in message.sample:
        values = sample.value[:]
        if len(values) != len(types):
            raise FormatError(f"damaged: a sample has {len(values)} values for {len(types)} types")
        stack = tuple(map(indexes.__getitem__, sample.location_id[:])) or (len(locations),)
        labels = labels_of[tuple([(it.key, it.str, it.num) for it in sample.label])]
        samples.append(IndexedSample(stack, labels, tuple(map(values.__getitem__, order))))
        breathe()
    data = ProfileData(
        value_types=tuple(types[column] for column in order),
        locations=[*locations.values(), _NO_STACK],
        samples=samples,
        period_type=ValueType(strings[message.period_type.type], strings[message.period_type.unit]),
        period=message.period,
        start_ns=message.time_nanos,
        duration_ns=message.duration_nanos,
    )
    return _with_comments(data, [strings[index] for index in message.comment])


def _labels(raw: tuple[tuple[int, int, int], ...], strings: dict[int, str]) -> Labels:
    labels: dict[str, str | int] = {}
    for key_index, text_index, number in raw:
        key, value = strings[key_index], strings[text_index] if text_index else number
        labels[key] = f"{labels[key]},{value}"[:4096] if key in labels else value
    return tuple(sorted(labels.items()))


def _locations(message: Any, strings: dict[int, str]) -> dict[int, Location]:
    mappings = {
        it.id: Mapping(
            strings[it.filename],
            strings[it.build_id],
            it.memory_start,
            it.memory_limit,
            it.file_offset,
        )
        for it in message.mapping
    }
    functions = {
        it.id: (strings[it.name], strings[it.system_name], strings[it.filename], it.start_line)
        for it in message.function
    }
    functions.setdefault(0, ("", "", "", 0))
    locations = {}
    for location in message.location:
        mapping = mappings.get(location.mapping_id)
        kind: Kind | None = None
        if mapping and mapping.path in _KINDS and not mapping.end:
            kind, mapping = _KINDS[mapping.path], None
        library = mapping.path if mapping else ""
        frames = []
        for function, line in [(it.function_id, it.line) for it in location.line] or [(0, 0)]:
            name, system_name, filename, first_line = functions[function]
            name = name or system_name or _address_name(location.address, mapping)
            its_kind = kind or _guess_kind(filename, library)
            frames.append(Frame(name, its_kind, filename, line, first_line, library, system_name))
        locations[location.id] = Location(tuple(frames), location.address, mapping)
        breathe()
    return locations


def _guess_kind(filename: str, library: str) -> Kind:
    if library.startswith("[kernel"):
        return "kernel"
    return "python" if filename.endswith(".py") else "native"


def _address_name(address: int, mapping: Mapping | None) -> str:
    if mapping and mapping.path and address >= mapping.start:
        return (
            f"{os.path.basename(mapping.path)}+{address - mapping.start + mapping.file_offset:#x}"
        )
    return f"{address:#x}"


def _with_comments(data: ProfileData, comments: list[str]) -> ProfileData:
    """After `go tool pprof` has merged profiles, each of our comments can appear many times."""
    commands, counts, notices, system_ns = [], [], [], 0
    processes: dict[int, ProcessMemory] = {}
    for comment in comments:
        number = comment.removeprefix(schema.SYSTEM_COMMENT)
        if comment.startswith(schema.COMMAND_COMMENT):
            commands.append(comment.removeprefix(schema.COMMAND_COMMENT))
        elif number != comment and number.isdecimal() and len(number) < 20:
            system_ns += int(number)
        elif comment.startswith(schema.ELAPSED_COMMENT):
            elapsed, _, duration = comment.removeprefix(schema.ELAPSED_COMMENT).partition(" of ")
            # With another duration, the comment is about only a part of this profile.
            if duration == str(data.duration_ns) and elapsed.isdecimal() and len(elapsed) < 20:
                data = data._replace(elapsed_ns=int(elapsed))
        elif comment.startswith(requests.PREFIX):
            counts.append(comment)
        elif comment.startswith(memory.PREFIX):
            if process := memory.from_comment(comment):
                known = processes.get(process.identity)
                processes[process.identity] = joined(known, process) if known else process
                if known and INUSE_SPACE in data.value_types and _ADDED_LEVELS not in notices:
                    notices.append(_ADDED_LEVELS)
        else:
            notices.append(comment)
    data = data._replace(memory=tuple(processes.values()))
    data = data._replace(command=", ".join(commands), notices=tuple(notices), system_ns=system_ns)
    return requests.with_comments(data, counts)
