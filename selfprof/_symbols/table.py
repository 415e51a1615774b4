"""An ELF symbol table in compact arrays, parsed in bulk: no bytecode runs per symbol."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress
from operator import add
from typing import NamedTuple

from selfprof._support.pacing import breathe
from selfprof._support.system import os
from selfprof._symbols.elf import ElfFile, FileIdentity, Section, c_string

MAX_SYMBOLS = 2_000_000
MAX_NAME_BYTES = 8192

_ENTRY_BYTES = 24  # Elf64_Sym: name (4), info (1), other (1), section (2), value (8), size (8)
_RUN_SYMBOLS = 2048  # sorted at a time, in about a millisecond
_MAX_KEPT_NAME_BYTES = 1 << 20  # a larger string table stays on disk
_MAX_LOOK_BACK = 32  # aliases, and functions with others inside them

_STT_FUNC, _STT_GNU_IFUNC = 2, 10
_IS_FUNCTION = bytes(info & 15 in (_STT_FUNC, _STT_GNU_IFUNC) for info in range(256))


class Symbol(NamedTuple):
    start: int
    end: int
    name: str
    is_local: bool


class _Run(NamedTuple):
    """Some of the functions, by address. One sort of a large table would hold the GIL too long."""

    starts: "array[int]"
    sizes: "array[int]"
    reaches: "array[int]"  # the furthest end so far, which tells a search when to stop
    name_offsets: "array[int]"
    infos: bytes


def _compact(numbers: Iterable[int]) -> "array[int]":
    listed = list(numbers)
    try:
        return array("I", listed)
    except OverflowError:
        return array("Q", listed)


def _parse_run(entries: bytes) -> _Run:
    words = memoryview(entries).cast("Q")
    values = words[1::3].tolist()
    infos = entries[4::_ENTRY_BYTES]
    functions = compress(range(len(values)), infos.translate(_IS_FUNCTION))
    order = sorted(filter(values.__getitem__, functions), key=values.__getitem__)  # 0: imported
    breathe()
    starts = _compact(map(values.__getitem__, order))
    sizes = _compact(map(words[2::3].tolist().__getitem__, order))
    reaches = _compact(accumulate(map(add, starts, sizes), max))
    breathe()
    name_offsets = memoryview(entries).cast("I")[::6].tolist()
    return _Run(
        starts,
        sizes,
        reaches,
        _compact(map(name_offsets.__getitem__, order)),
        bytes(map(infos.__getitem__, order)),
    )


class SymbolTable:
    """The functions of one .symtab or .dynsym. Keeps no file open, and never changes."""

    def __init__(self, elf: ElfFile, section: Section) -> None:
        self._runs = []
        size = min(section.size // _ENTRY_BYTES, MAX_SYMBOLS) * _ENTRY_BYTES
        step = _RUN_SYMBOLS * _ENTRY_BYTES
        for at in range(0, size, step):
            breathe()
            run = _parse_run(elf.read(section.offset + at, min(step, size - at)))
            if run.starts:
                self._runs.append(run)
        strings = elf.sections[section.link]
        self._path, self._identity, self._names_offset = elf.path, elf.identity, strings.offset
        self._names = None
        if strings.size <= _MAX_KEPT_NAME_BYTES or not elf.path or not hasattr(os, "pread"):
            self._names = elf.read(strings.offset, strings.size)
        columns = (column for run in self._runs for column in run)
        self.size_bytes = len(self._names or b"") + sum(memoryview(it).nbytes for it in columns)

    def covering(self, address: int, function_start: int) -> Iterator[Symbol]:
        """The symbols whose extent holds `address`.

        Assembly often leaves a symbol's size out. Such a one counts only if it stands exactly
        where the unwind table says that the function starts.
        """
        for starts, sizes, reaches, name_offsets, infos in self._runs:
            breathe()
            index = last = bisect_right(starts, address) - 1
            while index >= 0 and (reaches[index] > address or starts[index] == function_start):
                start, size = starts[index], sizes[index]
                covers = address < start + size or (not size and start == function_start)
                if covers and (name := self._name(name_offsets[index])):
                    yield Symbol(start, start + size, name, infos[index] >> 4 == 0)
                index -= 1
                if last - index >= _MAX_LOOK_BACK:
                    break

    def _name(self, offset: int) -> str:
        if self._names is not None:
            return c_string(self._names, offset, MAX_NAME_BYTES).decode("utf-8", "replace")
        try:
            # As few system calls as can be: after each, the GIL has to be won back.
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                name = os.pread(descriptor, MAX_NAME_BYTES, self._names_offset + offset)
                if FileIdentity.of(os.fstat(descriptor)) != self._identity:
                    return ""
            finally:
                os.close(descriptor)
        except (OSError, OverflowError):
            return ""
        return c_string(name, 0, MAX_NAME_BYTES).decode("utf-8", "replace")


def read_table(elf: ElfFile, section_type: int) -> SymbolTable | None:
    """The file's SHT_SYMTAB or SHT_DYNSYM, if it has one."""
    for section in elf.sections:
        if section.type == section_type:
            return SymbolTable(elf, section)
    return None
