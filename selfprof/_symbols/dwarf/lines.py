"""A unit's line table: runs the line program (DWARF 5, section 6.2) into three arrays."""

from array import array
from bisect import bisect_right
from typing import Any

from selfprof._support.system import os
from selfprof._support.text import valid_text
from selfprof._symbols.dwarf.streams import Clock, leb128

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STMT = range(7)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2

_TICK_BYTES = 2048


def is_discarded(address: int) -> bool:
    """Linkers keep the debug info of code that they drop, and move it to one end of memory."""
    return not 1 < address < 1 << 63


class LineTable:
    def __init__(self, header: Any, program: bytes, build_directory: bytes, clock: Clock) -> None:
        # Before DWARF 5 both lists count from 1, and directory 0 is where the compiler ran.
        unlisted = [b""] if header["version"] < 5 else []
        directories = [*unlisted, *(header["include_directory"] or ())]
        self._paths = [(path,) for path in unlisted] + [
            (build_directory, directories[entry.dir_index or 0], entry.name)
            for entry in header["file_entry"] or ()
        ]
        self._addresses, self._files, self._lines = array("Q"), array("I"), array("I")
        self._sequences: list[tuple[int, int, int, int]] = []  # addresses and rows: from, to
        self._run(header, program, clock)
        self._sequences.sort()
        self.size_bytes = 16 * len(self._lines) + 200 * (len(self._sequences) + len(self._paths))

    def path(self, file: int) -> str:
        if not 0 <= file < len(self._paths):
            return ""
        path = os.path.join(*self._paths[file])
        return valid_text(os.fsdecode(os.path.normpath(path))) if path else ""

    def position(self, address: int) -> tuple[str, int]:
        """File and line, or ("", 0)."""
        index = bisect_right(self._sequences, (address + 1,)) - 1
        if index < 0 or address >= self._sequences[index][1]:
            return "", 0
        row = bisect_right(self._addresses, address, *self._sequences[index][2:]) - 1
        return self.path(self._files[row]), self._lines[row]

    def _run(self, header: Any, program: bytes, clock: Clock) -> None:
        first_special, step = header["opcode_base"], header["minimum_instruction_length"]
        operand_counts = [0, *header["standard_opcode_lengths"]]
        moves = [divmod(opcode - first_special, header["line_range"]) for opcode in range(256)]
        moves = [(address * step, line + header["line_base"]) for address, line in moves]
        moves[_COPY] = 0, 0
        addresses, files, lines = self._addresses, self._files, self._lines
        address, file, line, first_row = 0, 1, 1, 0
        at = 0
        while at < len(program):
            clock.tick()
            pause = min(at + _TICK_BYTES, len(program))
            while at < pause:
                opcode = program[at]
                at += 1
                if opcode >= first_special or opcode == _COPY:
                    address_move, line_move = moves[opcode]
                    address += address_move
                    line += line_move
                    addresses.append(address & 0xFFFF_FFFF_FFFF_FFFF)
                    files.append(file)
                    lines.append(line & 0xFFFF_FFFF)
                elif opcode == _SET_COLUMN and program[at] < 0x80:  # the commonest, and unused
                    at += 1
                elif opcode == _NEGATE_STMT:
                    continue
                elif opcode == _ADVANCE_LINE:
                    move, at = leb128(program, at, signed=True)
                    line += move
                elif opcode == _SET_FILE:
                    file, at = leb128(program, at)
                elif opcode == _ADVANCE_PC:
                    move, at = leb128(program, at)
                    address += move * step
                elif opcode == _CONST_ADD_PC:
                    address += moves[255][0]
                elif opcode == _FIXED_ADVANCE_PC:
                    address += int.from_bytes(program[at : at + 2], "little")
                    at += 2
                elif opcode == _EXTENDED:
                    size, at = leb128(program, at)
                    if size and program[at] == _SET_ADDRESS:
                        address = int.from_bytes(program[at + 1 : at + min(size, 9)], "little")
                    elif size and program[at] == _END_SEQUENCE:
                        if first_row < len(lines) and not is_discarded(addresses[first_row]):
                            rows = first_row, len(lines)
                            self._sequences.append((addresses[first_row], address, *rows))
                        address, file, line, first_row = 0, 1, 1, len(lines)
                    at += size
                else:
                    for _ in range(operand_counts[opcode]):
                        at = leb128(program, at)[1]
