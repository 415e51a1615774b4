"""The spool's bytes: what the reader and the core's entries.h must agree on."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from selfprof._model.recording import Role
from selfprof._support.text import Labels

VERSION = 2
MAGIC = b"\x89SPOOL\r\n"

# A record's head is as long as the header: the payload's size and CRC, then the CRC of those
# two, by which a damaged size is told from a file that was cut.
HEAD_BYTES = 12
RAW_DEFLATE = -zlib.MAX_WBITS  # version 1 was compressed

TIME_UNIT_NS = 10_000  # a tenth of the shortest period; finer digits are noise, and cost bytes
MAX_RECORD_BYTES = 128 << 20  # before and after decompression
MAX_RECORD_ROWS = 2048
MAX_RECORD_ENTRIES = 1 << 16

ROLES: tuple[Role, ...] = ("leaf", "eval", "between", "root")
NAMED_KINDS: tuple[Literal["marker", "kernel", "jit"], ...] = ("marker", "kernel", "jit")


class Entry(NamedTuple):
    """A tag byte, some numbers, the sizes of some byte strings, and then those strings."""

    tag: int
    fixed: struct.Struct
    strings: int

    def pack(self, numbers: Iterable[int] = (), strings: Sequence[bytes] = ()) -> bytes:
        return self.fixed.pack(self.tag, *numbers, *map(len, strings)) + b"".join(strings)


def _entry(tag: str, numbers: str, strings: int) -> Entry:
    entry = Entry(ord(tag), struct.Struct(f"<B{numbers}{strings}I"), strings)
    _ENTRIES[entry.tag] = entry
    return entry


_ENTRIES: dict[int, Entry] = {}

# bias, start, end, file offset, generation, inode, interpreter; path, build id, image
MODULE = _entry("M", "QQQQQQ?", 3)
CODE = _entry("C", "q", 3)  # first line; module, qualified name, file name
PYTHON_FRAME = _entry("P", "Iq", 0)  # code, line
NATIVE_FRAME = _entry("N", "IQQB", 0)  # module + 1 or 0, address, function start, role
BUILTIN_FRAME = _entry("G", "IIQB", 0)  # code, module + 1 or 0, address, role
NAMED_FRAME = _entry("K", "QB", 1)  # address, kind; name
ADDRESS_NAME = _entry("J", "Q", 1)  # address; the name of the earlier frames that lacked one
LABEL_SET = _entry("L", "", 0)  # begins a set, which the labels that follow belong to
TEXT_LABEL = _entry("T", "", 2)  # key, value
NUMBER_LABEL = _entry("I", "q", 1)  # value; key
WAIT_LABEL = _entry("U", "", 2)  # key, value
REQUEST = _entry("Q", "Q", 0)  # the set's request, whose labels come later
REQUEST_LABELS = _entry("A", "Q", 1)  # request; entries of labels
STACKS = _entry("Z", "I", 4)  # count; columns: base stack, frames shared, frames added, frames
FORGET = _entry("F", "", 0)  # empties the tables of stacks and label sets
PROCESS = _entry("R", "qq", 3)  # pid, period; command, mode, event
VALUE_TYPE = _entry("V", "", 2)  # name, unit
NOTICE = _entry("O", "", 1)  # of this record's window
LASTING_NOTICE = _entry("B", "", 1)  # of all the segment's later windows
DROPPED = _entry("D", "", 0)  # earlier segments were dropped to keep the file small
END = _entry("E", "", 0)  # sampling stopped in good order; without it, a cut could pass unseen
# start, duration, system time, first row's time, rows, distinct vectors of values;
# columns: stack, label set, vector, time since the row before, and the vectors' values
WINDOW = _entry("X", "qqqqHH", 5)
LEVELS = _entry("l", "qqqqHH", 5)  # as WINDOW: changes of the heap, up to the next window's end
MEMORY = _entry("m", "Qq", 1)  # the process's identity, resident at the start; allocators
READING = _entry("r", "qqqqqq", 0)  # as the model has it

STACKS_OF_VERSION_1 = _entry("S", "I", 4)
WINDOW_OF_VERSION_1 = _entry("W", "qqqqI", 6)


def unpack_entries(payload: bytes) -> Iterator[tuple[int, Sequence[Any]]]:
    """The tag of each entry, with its numbers and strings. Raises ValueError if it is malformed."""
    position, end = 0, len(payload)
    for _ in range(MAX_RECORD_ENTRIES):
        if position == end:
            return
        entry = _ENTRIES.get(payload[position])
        if entry is None or position + entry.fixed.size > end:
            raise ValueError("an entry is unknown or incomplete")
        tag, *fields = entry.fixed.unpack_from(payload, position)
        position += entry.fixed.size
        for index in range(-entry.strings, 0):
            start, position = position, position + fields[index]
            fields[index] = payload[start:position]
        if position > end:
            raise ValueError("an entry is longer than its record")
        yield tag, fields
    raise ValueError("a record has too many entries")


def pack_labels(labels: Labels) -> bytes:
    return b"".join(
        TEXT_LABEL.pack((), [key.encode(), value.encode()])
        if isinstance(value, str)
        else NUMBER_LABEL.pack((value,), [key.encode()])
        for key, value in labels
    )


def pack_header(version: int) -> bytes:
    return MAGIC + version.to_bytes(4, "little")


def pack_record(payload: bytes) -> bytes:
    head = struct.pack("<II", len(payload), zlib.crc32(payload))
    return head + struct.pack("<I", zlib.crc32(head)) + payload


# A finished spool ends in a segment that has only END. Version 1 had that deflated.
ENDINGS = (
    pack_header(1) + pack_record(bytes.fromhex("7205000000ffff")),
    pack_header(2) + pack_record(END.pack()),
)


def payloads_of(segment: bytes) -> Iterator[bytes]:
    """Yield the payload of each record. The segment must be whole, since nothing is checked."""
    end = HEAD_BYTES
    while end < len(segment):
        start = end + HEAD_BYTES
        end = start + unpack_head(segment[end:start])[0]
        yield segment[start:end]


def unpack_head(head: bytes) -> tuple[int, int]:
    """The size and CRC of the payload."""
    size, payload_crc, head_crc = struct.unpack("<III", head)
    if head_crc != zlib.crc32(head[:8]):
        raise ValueError("wrong checksum")
    if size > MAX_RECORD_BYTES:
        raise ValueError("a record is too large")
    return size, payload_crc


def join_planes(planes: bytes, count: int, width: int) -> bytearray:
    """A column has the lowest byte of every number, then the next, without the final zeros."""
    if len(planes) > width * count:
        raise ValueError("a column is too long")
    whole = bytearray(width * count)
    for plane, start in enumerate(range(0, len(planes), count or 1)):
        whole[plane::width] = planes[start : start + count].ljust(count, b"\0")
    return whole


def unpack_column(planes: bytes, count: int) -> list[int]:
    if count > MAX_RECORD_ROWS:
        raise ValueError("a column is too long")
    if len(planes) <= count:
        return list(planes.ljust(count, b"\0"))
    return memoryview(join_planes(planes, count, 8)).cast("q").tolist()


def unpack_indexes(planes: bytes, count: int) -> list[int]:
    if len(planes) > 7 * count:  # only a byte in the last plane can make a number negative
        raise ValueError("an index or a time step is out of range")
    return unpack_column(planes, count)
