"""Debug sections as streams that hold little in memory, and stop when the time is up."""

from tempfile import SpooledTemporaryFile

from selfprof._support.pacing import breathe
from selfprof._support.system import os, time
from selfprof._symbols.compression import unpack, unpacked_size
from selfprof._symbols.elf import ElfFile, Section

_BLOCK_BYTES = 1 << 14
_MAX_BLOCKS = 64
_MAX_UNPACKED_BYTES = 2 << 30
_MAX_UNPACKED_IN_MEMORY_BYTES = 8 << 20
MAX_UNIT_BYTES = 64 << 20


class OutOfTime(BaseException):
    """Not an Exception: pyelftools would catch it and report a damaged file."""


class Clock:
    """Counts this thread's CPU time, so that a busy machine gives the same profile."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.thread_time() + seconds

    def tick(self) -> None:
        breathe()
        if time.thread_time() >= self._deadline:
            raise OutOfTime


class SectionStream:
    """As much of a binary file as pyelftools needs. Its loops all read, so they all tick."""

    def __init__(self, elf: ElfFile, section: Section, clock: Clock) -> None:
        self._elf = elf
        self._section = section
        self._clock = clock
        self._unpacked: SpooledTemporaryFile[bytes] | None = None
        self._pieces = unpack(elf, section) if section.compressed else iter(())
        self._blocks: dict[int, bytes] = {}
        self._position = 0
        self._reads = 0
        self.size = unpacked_size(elf, section)

    def close(self) -> None:
        if self._unpacked is not None:
            self._unpacked.close()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int) -> bytes:
        self._reads += 1
        if not self._reads & 31:
            self._clock.tick()
        number, at = divmod(self._position, _BLOCK_BYTES)
        if at + size > _BLOCK_BYTES:
            data = self.read_at(self._position, size)
        else:
            block = self._blocks.get(number)
            if block is None:
                if len(self._blocks) >= _MAX_BLOCKS:
                    self._blocks.clear()
                block = self._blocks[number] = self.read_at(number * _BLOCK_BYTES, _BLOCK_BYTES)
            data = block[at : at + size]
        self._position += len(data)
        return data

    def read_at(self, offset: int, size: int) -> bytes:
        self._clock.tick()
        size = min(size, self.size - offset)
        if size > MAX_UNIT_BYTES:
            raise ValueError(f"a unit is larger than {MAX_UNIT_BYTES >> 20} MiB")
        if offset < 0 or size <= 0:
            return b""
        if not self._section.compressed:
            return self._elf.read(self._section.offset + offset, size)
        if offset + size > _MAX_UNPACKED_BYTES:
            raise ValueError("a compressed section is too large")
        if self._unpacked is None:
            self._unpacked = SpooledTemporaryFile(_MAX_UNPACKED_IN_MEMORY_BYTES)  # noqa: SIM115
        self._unpacked.seek(0, os.SEEK_END)
        while (
            self._unpacked.tell() < offset + size
            and (piece := next(self._pieces, None)) is not None
        ):
            self._unpacked.write(piece)
            self._clock.tick()
        self._unpacked.seek(offset)
        return self._unpacked.read(size)


def leb128(data: bytes, at: int, signed: bool = False) -> tuple[int, int]:
    """The variable-length number at `at`, and where it ends."""
    value = data[at]
    if value < 0x40:
        return value, at + 1
    value = 0
    for shift in range(0, 140, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value - (0x80 << shift if signed and byte & 0x40 else 0), at
    raise ValueError("a number never ends")
