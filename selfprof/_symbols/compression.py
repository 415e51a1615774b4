"""Unpacks compressed sections a piece at a time, so that neither memory nor a pause can grow."""

import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from selfprof._support.pacing import breathe
from selfprof._symbols.elf import ElfFile, Section

_PIECE_BYTES = 1 << 16
_MAX_MINI_DEBUG_BYTES = 32 << 20
_HEADER_BYTES = 24  # Elf64_Chdr: type (4), unused (4), size (8), alignment (8)
_ZLIB, _ZSTD = 1, 2

# Python can be built without either.
_DECOMPRESSORS: dict[str, Any] = {}
with suppress(ImportError):
    from lzma import LZMADecompressor

    _DECOMPRESSORS["xz"] = lambda: LZMADecompressor(memlimit=128 << 20)


def allow_zstd() -> None:
    """Import zstd's decompressor if there is one. Only DWARF needs it."""
    with suppress(ImportError):
        if sys.version_info >= (3, 14):
            from compression.zstd import ZstdDecompressor
        else:
            from backports.zstd import ZstdDecompressor
        _DECOMPRESSORS["zstd"] = ZstdDecompressor


def _inflate(chunks: Iterable[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj()
    for chunk in chunks:
        while not decompressor.eof and (piece := decompressor.decompress(chunk, _PIECE_BYTES)):
            yield piece
            chunk = decompressor.unconsumed_tail


def _decompress(new_decompressor: Any, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """For xz and zstd, which share an interface. A linker may write many frames in a row."""
    decompressor = new_decompressor()
    for chunk in chunks:
        while chunk or not decompressor.needs_input:
            yield decompressor.decompress(chunk, _PIECE_BYTES)
            chunk = b""
            if decompressor.eof:
                chunk, decompressor = decompressor.unused_data, new_decompressor()


def _decompressor(name: str) -> Any:
    if name not in _DECOMPRESSORS:
        needs = "Python 3.14, or the package backports.zstd" if name == "zstd" else "Python's lzma"
        raise ValueError(f"{name} needs {needs}")
    return _DECOMPRESSORS[name]


def unpacked_size(elf: ElfFile, section: Section) -> int:
    if not section.compressed:
        return section.size
    return int.from_bytes(elf.read(section.offset + 8, 8), "little")


def unpack(elf: ElfFile, section: Section) -> Iterator[bytes]:
    """The contents of an SHF_COMPRESSED section, in pieces."""
    method = int.from_bytes(elf.read(section.offset, 4), "little")
    chunks = elf.chunks(section.offset + _HEADER_BYTES, section.size - _HEADER_BYTES)
    if method not in (_ZLIB, _ZSTD):
        raise ValueError(f"unknown compression {method}")
    return _inflate(chunks) if method == _ZLIB else _decompress(_decompressor("zstd"), chunks)


def mini_debug_info(elf: ElfFile) -> ElfFile | None:
    """The small ELF file that Fedora and its kin pack into a stripped one: its local symbols."""
    section = elf.section(".gnu_debugdata")
    if section is None:
        return None
    image = bytearray()
    chunks = elf.chunks(section.offset, section.size)
    for piece in _decompress(_decompressor("xz"), chunks):
        breathe()
        image += piece
        if len(image) > _MAX_MINI_DEBUG_BYTES:
            raise ValueError("its MiniDebugInfo is too large")
    return ElfFile(bytes(image))
