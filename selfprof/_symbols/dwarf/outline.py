"""Finds the entries of a unit that describe code, stepping over the rest undecoded.

Most entries describe types and variables. An entry's abbreviation gives the forms of its
attributes (DWARF 5, section 7.5), and so its size.
"""

from array import array
from typing import Any, NamedTuple

from elftools.dwarf.abbrevtable import AbbrevDecl

from selfprof._symbols.dwarf.streams import Clock, SectionStream, leb128

FUNCTIONS = 0  # in an outline, the key of the functions that are not inlined

_TAG_INLINED_SUBROUTINE, _TAG_SUBPROGRAM = 0x1D, 0x2E
_AT_LOW_PC, _AT_RANGES = 0x11, 0x55
_FORM_IMPLICIT_CONST = 0x21
_MAX_TABLE_BYTES = 1 << 18
_MAX_DEPTH = 1024
_TICK_BYTES = 4096

# A step is a number of bytes, or one of these.
_NUMBER, _STRING, _BLOCK, _BLOCK1, _BLOCK2, _BLOCK4, _OFFSET = range(-1, -8, -1)
_BLOCK_LENGTH_BYTES = {_BLOCK1: 1, _BLOCK2: 2, _BLOCK4: 4}
_FORMS_BY_STEP = {
    0: (0x19, _FORM_IMPLICIT_CONST),  # flag_present
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),  # data1, flag, ref1, strx1, addrx1
    2: (0x05, 0x12, 0x26, 0x2A),  # data2, ref2, strx2, addrx2
    3: (0x27, 0x2B),  # strx3, addrx3
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),  # data4, ref4, ref_sup4, strx4, addrx4
    8: (0x01, 0x07, 0x14, 0x20, 0x24),  # addr, data8, ref8, ref_sig8, ref_sup8
    16: (0x1E,),  # data16
    _OFFSET: (0x0E, 0x10, 0x17, 0x1D, 0x1F, 0x1F20, 0x1F21),  # into another section or file
    _NUMBER: (0x0D, 0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23, 0x1F01, 0x1F02),  # LEB128s, indexes
    _STRING: (0x08,),
    _BLOCK: (0x09, 0x18),  # block, exprloc
    _BLOCK1: (0x0A,),
    _BLOCK2: (0x03,),
    _BLOCK4: (0x04,),
}
_STEPS = {form: step for step, forms in _FORMS_BY_STEP.items() for form in forms}


class _Abbreviation(NamedTuple):
    offset: int
    code_tag: int  # the tag of a function or an inlined call that has addresses, else 0
    has_children: bool
    forms: list[int]

    def steps(self, offset_bytes: int) -> list[int]:
        steps: list[int] = []
        for form in self.forms:
            step = offset_bytes if _STEPS[form] == _OFFSET else _STEPS[form]
            if steps and step >= 0 and steps[-1] >= 0:
                steps[-1] += step
            else:
                steps.append(step)
        return steps


class Abbreviations:
    """Stands in for pyelftools' table, which decodes hundreds of them where we need five."""

    def __init__(self, stream: SectionStream, offset: int, structs: Any, clock: Clock) -> None:
        self._stream = stream
        self._structs = structs
        self._decoded: dict[int, AbbrevDecl] = {}
        self.by_code: dict[int, _Abbreviation] = {}
        data = stream.read_at(offset, _MAX_TABLE_BYTES)
        code, at = leb128(data, 0)
        while code:
            clock.tick()
            start = offset + at
            tag, at = leb128(data, at)
            has_children, has_addresses, forms = bool(data[at]), False, []
            at += 1
            while data[at]:
                name, at = leb128(data, at)
                form, at = leb128(data, at)
                if form == _FORM_IMPLICIT_CONST:
                    at = leb128(data, at)[1]
                has_addresses = has_addresses or name in (_AT_LOW_PC, _AT_RANGES)
                forms.append(form)
            is_code = has_addresses and tag in (_TAG_SUBPROGRAM, _TAG_INLINED_SUBROUTINE)
            self.by_code[code] = _Abbreviation(start, tag if is_code else 0, has_children, forms)
            code, at = leb128(data, at + 2)

    def get_abbrev(self, code: int) -> AbbrevDecl:
        if code not in self._decoded:
            self._stream.seek(self.by_code[code].offset)
            declaration = self._structs.Dwarf_abbrev_declaration.parse_stream(self._stream)
            self._decoded[code] = AbbrevDecl(code, declaration)
        return self._decoded[code]


def _skip_value(data: bytes, at: int, step: int) -> int:
    if step == _NUMBER:
        return leb128(data, at)[1]
    if step == _STRING:
        return data.index(0, at) + 1
    if step == _BLOCK:
        return sum(leb128(data, at))
    end = at + _BLOCK_LENGTH_BYTES[step]
    return end + int.from_bytes(data[at:end], "little")


def outline(
    data: bytes, base: int, abbreviations: Abbreviations, offset_bytes: int, clock: Clock
) -> "dict[int, array[int]]":
    """The offset of each function or inlined call -> the offsets of the calls inlined into it.

    `data` holds a unit's entries, and stands at `base` in .debug_info.
    """
    plans = {}
    for code, it in abbreviations.by_code.items():
        clock.tick()
        plans[code] = it.code_tag, it.has_children, it.steps(offset_bytes)
    inside = {FUNCTIONS: array("Q")}
    owner = FUNCTIONS
    owners: list[int] = []
    at = 0
    while at < len(data):
        clock.tick()
        if len(owners) > _MAX_DEPTH:
            raise ValueError("entries are nested too deeply")
        pause = min(at + _TICK_BYTES, len(data))
        while at < pause:
            start, code = at, data[at]
            at += 1
            if code >= 0x80:
                code, at = leb128(data, start)
            if not code:
                owner = owners.pop() if owners else FUNCTIONS
                continue
            code_tag, has_children, steps = plans[code]
            for step in steps:
                at = at + step if step >= 0 else _skip_value(data, at, step)
            if code_tag == _TAG_SUBPROGRAM:
                inside[FUNCTIONS].append(base + start)
            elif code_tag and owner != FUNCTIONS:
                inside.setdefault(owner, array("Q")).append(base + start)
            if has_children:
                owners.append(owner)
                if code_tag:
                    owner = base + start
    return inside
