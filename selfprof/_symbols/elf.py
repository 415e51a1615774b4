"""Reads the sections of an ELF file.

Files are read, never mapped: a mapped file that shrinks would kill the process with SIGBUS.
A damaged file raises whatever its parser happens to raise, so callers catch `Exception`.
"""

import io
import os
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Self

from selfprof._model.pacing import breathe

MAX_SECTIONS = 4096
MAX_SECTION_BYTES = 1 << 30  # after decompression
_MAX_SMALL_SECTION_BYTES = 1 << 20  # section names, notes and links

_NT_GNU_BUILD_ID = 3
_SHF_COMPRESSED = 0x800


class Section(NamedTuple):
    name: str
    type: str | int  # such as "SHT_SYMTAB"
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
    return open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags | os.O_NONBLOCK))


class ElfFile:
    """An open 64-bit little-endian ELF file, or an image of one in memory."""

    def __init__(self, source: str | bytes) -> None:
        if isinstance(source, bytes):
            self.path = ""
            self.stream: BinaryIO = io.BytesIO(source)
            self.identity = FileIdentity(0, len(source), 0)
        else:
            self.path = source
            self.stream = open_regular(source)
            self.identity = FileIdentity.of(os.fstat(self.stream.fileno()))
        try:
            self._read_headers()
        except BaseException:
            self.stream.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stream.close()

    def _read_headers(self) -> None:
        from elftools.elf.elffile import ELFFile  # slow to import

        self.parser = parser = ELFFile(self.stream)
        if parser.elfclass != 64 or not parser.little_endian:
            raise ValueError("not a 64-bit little-endian ELF file")
        # Only the headers: `iter_sections` would also parse each hash table in full.
        layout = parser.structs.Elf_Shdr
        headers = []
        for index in range(min(parser.num_sections(), MAX_SECTIONS)):
            breathe()
            offset = parser["e_shoff"] + index * layout.sizeof()
            headers.append(layout.parse(self.read(offset, layout.sizeof())))
        names = b""
        if headers:
            table = headers[parser.get_shstrndx()]
            names = self.read(table.sh_offset, min(table.sh_size, _MAX_SMALL_SECTION_BYTES))
        self.sections = [
            Section(
                c_string(names, it.sh_name, 64).decode("latin-1"),
                it.sh_type,
                it.sh_addr,
                it.sh_offset,
                it.sh_size,
                it.sh_link,
                bool(it.sh_flags & _SHF_COMPRESSED),
            )
            for it in headers
        ]

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.identity.size or size > MAX_SECTION_BYTES:
            raise ValueError("a section is too large or lies outside the file")
        self.stream.seek(offset)
        return self.stream.read(size)

    def section(self, name: str) -> Section | None:
        """The section of that name, if its contents are in this file."""
        for section in self.sections:
            if section.name == name and section.type != "SHT_NOBITS":
                return section
        return None

    def build_id(self) -> str:
        for offset, size in self._note_areas():
            notes = self.read(offset, min(size, 4096))
            at = 0
            while at + 12 <= len(notes):
                name_size, size, kind = struct.unpack_from("<III", notes, at)
                value_at = at + 12 + _padded(name_size)
                if kind == _NT_GNU_BUILD_ID and notes[at + 12 : value_at] == b"GNU\0":
                    return notes[value_at : value_at + size].hex()
                at = value_at + _padded(size)
        return ""

    def _note_areas(self) -> Iterator[tuple[int, int]]:
        yield from ((it.offset, it.size) for it in self.sections if it.type == "SHT_NOTE")
        if not self.sections:
            for segment in self.parser.iter_segments("PT_NOTE"):
                yield segment["p_offset"], segment["p_filesz"]

    def debug_link(self) -> tuple[str, int] | None:
        """The name and CRC-32 of the separate debug file."""
        section = self.section(".gnu_debuglink")
        if section is None or not 8 <= section.size <= 4096:
            return None
        link = self.read(section.offset, section.size)
        return os.fsdecode(c_string(link, 0, 4096)), int.from_bytes(link[-4:], "little")


def c_string(data: bytes, offset: int, limit: int) -> bytes:
    end = data.find(0, offset, offset + limit)
    return data[offset : end if end >= 0 else offset + limit]


def _padded(size: int) -> int:
    return (size + 3) & ~3
