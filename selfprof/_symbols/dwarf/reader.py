"""Looks an address up: its unit, its function, the calls inlined there, and their lines."""

import inspect
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from selfprof._symbols.cache import Cache
from selfprof._symbols.dwarf.lines import LineTable, is_discarded
from selfprof._symbols.dwarf.outline import FUNCTIONS, Abbreviations, outline
from selfprof._symbols.dwarf.streams import Clock, SectionStream
from selfprof._symbols.elf import ElfFile

_MAX_OPEN_UNITS = 128
_MAX_RANGES = 2_000_000
_MAX_REFERENCES = 8
_MAX_INLINE_DEPTH = 128
_RUN_RANGES = 1024
_IN_SUPPLEMENT = ("DW_FORM_GNU_ref_alt", "DW_FORM_ref_sup4", "DW_FORM_ref_sup8")


class SourceFrame(NamedTuple):
    symbol: str  # mangled if the language mangles; "" if unknown
    filename: str
    line: int
    first_line: int


class _Ranges:
    """Address ranges that do not overlap, each with a value. Sorted in runs, to stay short."""

    def __init__(self, ranges: Iterable[tuple[int, int, int]]) -> None:
        self._runs: list[list[array[int]]] = []
        batch = []
        for start, end, value in ranges:
            if start < end < 1 << 64 and not is_discarded(start):
                batch.append((start, end, value))
                if len(batch) == _RUN_RANGES:
                    self._add(batch)
                    batch = []
        if batch:
            self._add(batch)
        self.size_bytes = 500 + sum(24 * len(run[0]) for run in self._runs)

    def _add(self, batch: list[tuple[int, int, int]]) -> None:
        if len(self._runs) * _RUN_RANGES >= _MAX_RANGES:
            raise ValueError("too many address ranges")
        self._runs.append([array("Q", column) for column in zip(*sorted(batch), strict=True)])

    def find(self, address: int) -> int | None:
        for starts, ends, values in self._runs:
            index = bisect_right(starts, address) - 1
            if index >= 0 and address < ends[index]:
                return values[index]
        return None


class _Unit(NamedTuple):
    inside: "dict[int, array[int]]"  # see `outline`
    lines: LineTable | None


class _Info(DWARFInfo):
    """pyelftools' view of a file, over our streams."""

    def __init__(self, streams: dict[str, SectionStream], clock: Clock) -> None:
        # Each release takes more sections, with arguments such as debug_info_sec.
        sections: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
        for name, stream in streams.items():
            file: Any = stream
            sections[f"{name}_sec"] = DebugSectionDescriptor(file, name, 0, stream.size, 0)
        sections["config"] = DwarfConfig(True, machine_arch="x64", default_address_size=8)
        super().__init__(**sections)
        self.streams = streams
        self.tables: dict[int, Abbreviations] = {}
        self._clock = clock

    def get_abbrev_table(self, offset: int) -> Any:
        if offset not in self.tables:
            stream = self.streams["debug_abbrev"]
            self.tables[offset] = Abbreviations(stream, offset, self.structs, self._clock)
        return self.tables[offset]


def _open_streams(elf: ElfFile, clock: Clock, files: ExitStack) -> dict[str, SectionStream]:
    names = "info abbrev aranges line line_str str str_offsets addr ranges rnglists loclists"
    streams = {}
    for name in (f"debug_{it}" for it in names.split()):
        if section := elf.section(f".{name}"):
            streams[name] = SectionStream(elf, section, clock)
            files.callback(streams[name].close)
    return streams


def _entry(unit: Any, offset: int) -> DIE:
    """Not `get_DIE_from_refaddr`, which keeps every entry for good."""
    unit.get_top_DIE()
    return DIE(unit, unit.dwarfinfo.debug_info_sec.stream, offset)


def _value(entry: DIE, name: str, default: Any = 0) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return default if attribute is None else attribute.value


def _declaration(entry: DIE) -> tuple[str, int]:
    """A function's symbol and first line, which the entries that it refers to may hold."""
    linkage_name = name = b""
    first_line = 0
    for _ in range(_MAX_REFERENCES):
        linkage_name = (
            linkage_name or _value(entry, "linkage_name") or _value(entry, "MIPS_linkage_name")
        )
        name = name or _value(entry, "name")
        first_line = first_line or _value(entry, "decl_line")
        attributes = entry.attributes
        origin = attributes.get("DW_AT_abstract_origin") or attributes.get("DW_AT_specification")
        if origin is None or (linkage_name and first_line):
            break
        info: Any = entry.dwarfinfo
        if origin.form in _IN_SUPPLEMENT or origin.form == "DW_FORM_ref_addr":
            info = info.supplementary_dwarfinfo if origin.form in _IN_SUPPLEMENT else info
            if info is None:
                break
            entry = _entry(info.get_CU_containing(origin.value), origin.value)
        else:
            entry = _entry(entry.cu, entry.cu.cu_offset + origin.value)
    # A name in a missing supplement is left as a number.
    names = [it for it in (linkage_name, name) if isinstance(it, bytes) and it]
    return names[0].decode("utf-8", "replace") if names else "", first_line


class DwarfReader:
    """Reads one open file, until `files` is closed or the clock raises OutOfTime.

    What it learns goes into `cache` as plain data, for the next reader of the same file.
    """

    def __init__(
        self,
        elf: ElfFile,
        supplement: ElfFile | None,
        cache: Cache[object, Any],
        clock: Clock,
        files: ExitStack,
    ) -> None:
        self._file = elf.path, elf.identity
        self._cache = cache
        self._clock = clock
        self._streams = _open_streams(elf, clock, files)
        self._supplement = _open_streams(supplement, clock, files) if supplement else {}
        self._forget_entries()

    def _forget_entries(self) -> None:
        self._info = _Info(self._streams, self._clock)
        if self._supplement:
            self._info.supplementary_dwarfinfo = _Info(self._supplement, self._clock)

    def _unit_at(self, offset: int) -> Any:
        if len(self._info.tables) > _MAX_OPEN_UNITS:
            self._forget_entries()
        return self._info.get_CU_at(offset)

    def frames(self, address: int) -> list[SourceFrame]:
        """Innermost first. Empty if no unit covers the address."""
        self._clock.tick()
        offset = self._ranges("listed units", self._listed_units()).find(address)
        if offset is None:
            offset = self._ranges("other units", self._other_units()).find(address)
        if offset is None:
            return []
        header = self._unit_at(offset)
        inside, lines = self._cache.get((self._file, "unit", offset)) or self._read_unit(header)
        chain = [FUNCTIONS]
        while chain[-1] in inside and len(chain) <= _MAX_INLINE_DEPTH:
            candidates = self._extents(header, inside[chain[-1]])
            found = self._ranges((offset, chain[-1]), candidates).find(address)
            if found is None:
                break
            chain.append(found)

        filename, line = lines.position(address) if lines else ("", 0)
        frames = []
        for entry_offset in reversed(chain[1:]):
            symbol, first_line, call_file, call_line = self._describe(header, entry_offset)
            frames.append(SourceFrame(symbol, filename, line, first_line))
            filename, line = lines.path(call_file) if lines else "", call_line
        return frames or [SourceFrame("", filename, line, 0)]

    def _describe(self, unit: Any, offset: int) -> tuple[str, int, int, int]:
        key = self._file, "entry", offset
        known: tuple[str, int, int, int] | None = self._cache.get(key)
        if known is None:
            entry = _entry(unit, offset)
            symbol, first_line = _declaration(entry)
            numbers = first_line, _value(entry, "call_file", -1), _value(entry, "call_line")
            first_line, call_file, call_line = (min(int(it), 1 << 31) for it in numbers)
            known = symbol, max(first_line, 0), call_file, max(call_line, 0)
            self._cache.put(key, known, 400 + len(symbol))
        return known

    def _ranges(self, name: object, ranges: Iterator[tuple[int, int, int]]) -> _Ranges:
        """`ranges` is a generator, and runs only if its result is not in the cache."""
        known: _Ranges | None = self._cache.get((self._file, name))
        if known is None:
            known = _Ranges(ranges)
            self._cache.put((self._file, name), known, known.size_bytes)
        return known

    def _listed_units(self) -> Iterator[tuple[int, int, int]]:
        """The address ranges in .debug_aranges, each with the offset of its unit."""
        stream: Any = self._streams.get("debug_aranges")
        at = 0
        while stream and at < stream.size:
            stream.seek(at)
            header = self._info.structs.Dwarf_aranges_header.parse_stream(stream)
            if stream.tell() - at != 12 or header["address_size"] != 8:
                return  # 64-bit DWARF: the units' own entries will do
            end = at + 4 + header["unit_length"]
            for start in range(at + 16, min(end, stream.size), 16 * _RUN_RANGES):
                stream.seek(start)
                words = array("Q", stream.read(min(end - start, 16 * _RUN_RANGES)))
                for address, size in zip(words[::2], words[1::2], strict=True):
                    yield address, address + size, header["debug_info_offset"]
            at = end

    def _other_units(self) -> Iterator[tuple[int, int, int]]:
        """The same for the units that it lacks: clang lists none unless it is asked to."""
        listed = {offset for _, _, offset in self._listed_units()}
        offset = 0
        while offset < self._streams["debug_info"].size:
            unit = self._unit_at(offset)
            if offset not in listed:
                yield from ((*extent, offset) for extent in self._extent(unit.get_top_DIE()))
            offset += unit.size

    def _read_unit(self, unit: Any) -> _Unit:
        start, end = unit.cu_die_offset, unit.cu_offset + unit.size
        data = self._streams["debug_info"].read_at(start, end - start)
        offset_bytes = unit.dwarf_format() // 8
        inside = outline(data, start, unit.get_abbrev_table(), offset_bytes, self._clock)
        size = sum(200 + 8 * len(it) for it in inside.values())
        lines = None
        if program := self._info.line_program_for_CU(unit):
            start, end = program.program_start_offset, program.program_end_offset
            data = self._streams["debug_line"].read_at(start, end - start)
            directory = _value(unit.get_top_DIE(), "comp_dir")
            directory = directory if isinstance(directory, bytes) else b""
            lines = LineTable(program.header, data, directory, self._clock)
            size += lines.size_bytes
        self._cache.put((self._file, "unit", unit.cu_offset), _Unit(inside, lines), size)
        return _Unit(inside, lines)

    def _extents(self, unit: Any, offsets: Iterable[int]) -> Iterator[tuple[int, int, int]]:
        for offset in offsets:
            yield from ((*extent, offset) for extent in self._extent(_entry(unit, offset)))

    def _extent(self, entry: DIE) -> Iterator[tuple[int, int]]:
        if "DW_AT_ranges" in entry.attributes:
            lists: Any = self._info.range_lists()
            base = _value(entry.cu.get_top_DIE(), "low_pc")
            for item in lists.get_range_list_at_offset(_value(entry, "ranges"), entry.cu):
                if hasattr(item, "base_address"):
                    base = item.base_address
                else:
                    shift = 0 if item.is_absolute else base
                    yield item.begin_offset + shift, item.end_offset + shift
        elif high := entry.attributes.get("DW_AT_high_pc"):
            low = _value(entry, "low_pc")
            yield low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value
