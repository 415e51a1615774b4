"""Reads the sections of an ELF file.

Files are read, never mapped: a mapped file that shrinks would kill the process with SIGBUS.
The headers are unpacked here, since importing pyelftools costs more than naming a whole profile.
A damaged file raises whatever its parser happens to raise, so callers catch `Exception`.
"""

import io
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Self

from selfprof._support.pacing import breathe
from selfprof._support.system import open, os

SHT_SYMTAB, SHT_DYNSYM = 2, 11
_SHT_NOTE, _SHT_NOBITS = 7, 8
_SHF_COMPRESSED = 0x800
_PT_NOTE = 4
_NT_GNU_BUILD_ID = 3

_FILE_HEADER = struct.Struct("<6s26xQQ8xHxxHH")
_SECTION_HEADER = struct.Struct("<IIQQQQI20x")
_SEGMENT_HEADER = struct.Struct("<I4xQ16xQ16x")

_MAX_HEADERS = 4096
_MAX_READ_BYTES = 1 << 28
_CHUNK_BYTES = 1 << 16


class Section(NamedTuple):
    name: str
    type: int
    address: int
    offset: int
    size: int
    link: int
    compressed: bool


class FileIdentity(NamedTuple):
    """Differs once a file has been replaced or rewritten."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


def open_regular(path: str, flags: int = 0) -> BinaryIO:
    """Open for reading. Paths can come from a spool, so a FIFO or a device must not be opened."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(f"not a regular file: {path}")
    flags |= getattr(os, "O_NONBLOCK", 0)  # Windows has none
    return open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags))


class ElfFile:
    """An open 64-bit little-endian ELF file, or an image of one in memory."""

    def __init__(self, source: str | bytes) -> None:
        if isinstance(source, bytes):
            self.path = ""
            self._stream: BinaryIO = io.BytesIO(source)
            self.identity = FileIdentity(0, len(source), 0)
        else:
            self.path = source
            self._stream = open_regular(source)
            self.identity = FileIdentity.of(os.fstat(self._stream.fileno()))
        try:
            self._read_headers()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.close()

    def _read_headers(self) -> None:
        magic, segments_at, sections_at, segment_count, section_count, names_index = (
            _FILE_HEADER.unpack(self.read(0, _FILE_HEADER.size))
        )
        if magic != b"\x7fELF\x02\x01":
            raise ValueError("not a 64-bit little-endian ELF file")
        self._segments = self._headers(_SEGMENT_HEADER, segments_at, segment_count)
        headers = self._headers(_SECTION_HEADER, sections_at, section_count)
        self.sections: list[Section] = []
        if headers:
            offset, size = headers[names_index][4:6]
            names = self.read(offset, min(size, 1 << 20))
            for name_at, kind, flags, address, offset, size, link in headers:
                breathe()
                name = c_string(names, name_at, 64).decode("latin-1")
                compressed = bool(flags & _SHF_COMPRESSED)
                self.sections.append(Section(name, kind, address, offset, size, link, compressed))

    def _headers(self, layout: struct.Struct, offset: int, count: int) -> list[tuple[int, ...]]:
        return list(layout.iter_unpack(self.read(offset, min(count, _MAX_HEADERS) * layout.size)))

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.identity.size or not 0 <= size <= _MAX_READ_BYTES:
            raise ValueError("a section is too large or lies outside the file")
        self._stream.seek(offset)
        return self._stream.read(size)

    def chunks(self, offset: int, size: int) -> Iterator[bytes]:
        for at in range(0, size, _CHUNK_BYTES):
            breathe()
            yield self.read(offset + at, min(_CHUNK_BYTES, size - at))

    def section(self, name: str) -> Section | None:
        """The section of that name, if its contents are in this file."""
        for section in self.sections:
            if section.name == name and section.type != _SHT_NOBITS:
                return section
        return None

    def build_id(self) -> str:
        areas = [(it.offset, it.size) for it in self.sections if it.type == _SHT_NOTE]
        areas = areas or [(at, size) for kind, at, size in self._segments if kind == _PT_NOTE]
        for offset, size in areas[:16]:
            notes = self.read(offset, min(size, 4096))
            at = 0
            while at + 12 <= len(notes):
                name_size, size, kind = struct.unpack_from("<III", notes, at)
                value_at = at + 12 + _padded(name_size)
                if kind == _NT_GNU_BUILD_ID and notes[at + 12 : value_at] == b"GNU\0":
                    return notes[value_at : value_at + size].hex()
                at = value_at + _padded(size)
        return ""

    def link(self, name: str) -> tuple[str, bytes] | None:
        """The path in .gnu_debuglink or .gnu_debugaltlink, and the bytes that follow it."""
        section = self.section(name)
        if section is None or section.size > 4096:
            return None
        path, _, rest = self.read(section.offset, section.size).partition(b"\0")
        return os.fsdecode(path), rest


def c_string(data: bytes, offset: int, limit: int) -> bytes:
    end = data.find(0, offset, offset + limit)
    return data[offset : end if end >= 0 else offset + limit]


def _padded(size: int) -> int:
    return (size + 3) & ~3
