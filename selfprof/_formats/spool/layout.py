"""The spool's bytes: what the writer and the reader must agree on."""

import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

VERSION = 1
MAGIC = b"\x89SPOOL\r\n"
HEADER = MAGIC + struct.pack("<I", VERSION)

# A record's head is as long as the header: the payload's size and CRC, then the CRC of those
# two, by which a damaged size is told from a file that was cut.
HEAD_BYTES = 12
RAW_DEFLATE = -zlib.MAX_WBITS

TIME_UNIT_NS = 10_000  # a tenth of the shortest period; finer digits are noise, and cost bytes
MAX_RECORD_BYTES = 128 << 20  # before and after decompression
MAX_RECORD_SAMPLES = 2048
MAX_RECORD_ENTRIES = 1 << 16

ROLES = ("leaf", "eval", "between", "root")
NAMED_KINDS = ("marker", "kernel", "jit")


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
NAMED_FRAME = _entry("K", "QB", 1)  # address, kind; name
LABEL_SET = _entry("L", "", 0)  # begins a set, which the labels that follow belong to
TEXT_LABEL = _entry("T", "", 2)  # key, value
NUMBER_LABEL = _entry("I", "q", 1)  # value; key
STACKS = _entry("S", "I", 4)  # count; columns: base stack, frames shared, frames added; frames
FORGET = _entry("F", "", 0)  # empties the tables of stacks and label sets
PROCESS = _entry("R", "qq", 3)  # pid, period; command, mode, event
NOTICE = _entry("O", "", 1)  # text
END = _entry("E", "", 0)  # sampling stopped in good order; without it, a cut could pass unseen
# start, duration, system time, first sample's time, count;
# columns: stack, label set, samples, weight, wall time, time since the sample before
WINDOW = _entry("W", "qqqqI", 6)


def unpack_entries(payload: bytes) -> Iterator[tuple[int, tuple[Any, ...], list[bytes]]]:
    """The tag, numbers and strings of each entry. Raises ValueError if it is malformed."""
    position = 0
    for _ in range(MAX_RECORD_ENTRIES):
        if position == len(payload):
            return
        entry = _ENTRIES.get(payload[position])
        if entry is None or position + entry.fixed.size > len(payload):
            raise ValueError("an entry is unknown or incomplete")
        fields = entry.fixed.unpack_from(payload, position)
        position += entry.fixed.size
        sizes_at = len(fields) - entry.strings
        strings = []
        for size in fields[sizes_at:]:
            strings.append(payload[position : position + size])
            position += size
        if position > len(payload):
            raise ValueError("an entry is longer than its record")
        yield entry.tag, fields[1:sizes_at], strings
    raise ValueError("a record has too many entries")


def pack_head(payload: bytes) -> bytes:
    head = struct.pack("<II", len(payload), zlib.crc32(payload))
    return head + struct.pack("<I", zlib.crc32(head))


def unpack_head(head: bytes) -> tuple[int, int]:
    """The size and CRC of the payload."""
    size, payload_crc, head_crc = struct.unpack("<III", head)
    if head_crc != zlib.crc32(head[:8]):
        raise ValueError("wrong checksum")
    if size > MAX_RECORD_BYTES:
        raise ValueError("a record is too large")
    return size, payload_crc


def pack_column(numbers: Iterable[int]) -> bytes:
    """The lowest byte of every number, then the next, and so on, without the final zeros.

    Bytes that seldom change thus stand together, where zlib makes nothing of them.
    """
    whole = array("q", numbers).tobytes()
    return b"".join([whole[plane::8] for plane in range(8)]).rstrip(b"\0")


def unpack_column(planes: bytes, count: int) -> list[int]:
    if count > MAX_RECORD_SAMPLES or len(planes) > 8 * count:
        raise ValueError("a column is too long")
    if len(planes) <= count:
        return list(planes.ljust(count, b"\0"))
    whole = bytearray(8 * count)
    for plane, start in enumerate(range(0, len(planes), count)):
        whole[plane::8] = planes[start : start + count].ljust(count, b"\0")
    return memoryview(whole).cast("q").tolist()
