"""From a line of the C that Cython wrote to the line of its source, which a comment there gives."""

import re
from bisect import bisect_right

from selfprof._model.profile import Frame
from selfprof._support.pacing import breathe
from selfprof._support.system import os
from selfprof._support.text import valid_text
from selfprof._symbols.elf import open_regular

_MAX_FILE_BYTES = 128 << 20
_MAX_LINE_BYTES = 1 << 16
_MARK = re.compile(rb'\s*/\* "(.+)":(\d{1,9})\s*$')
_FUNCTION = re.compile(r"(?:__pyx_fuse_[\d_]+?)?__pyx_(?:f|pf|pw|gb|pymod_exec)_\w+")


class _CFile:
    def __init__(self, path: str) -> None:
        self._directory = os.path.dirname(path)
        self._starts: list[int] = []
        self._places: list[tuple[bytes, int]] = []
        self._definitions: dict[int, list[str]] = {}
        self._paths: dict[bytes, str] = {}
        try:
            with open_regular(path) as file:
                number = 0
                while file.tell() < _MAX_FILE_BYTES and (line := file.readline(_MAX_LINE_BYTES)):
                    breathe()
                    self._note(number + 1, line)
                    number += line.endswith(b"\n")
        except OSError:
            self._definitions.clear()

    def _note(self, number: int, line: bytes) -> None:
        if mark := _MARK.match(line):
            self._starts.append(number)
            self._places.append((mark[1], int(mark[2])))
        elif line[:1].isalpha() and b"__pyx_" in line:
            self._definitions[number] = _FUNCTION.findall(line.decode("latin-1"))

    def translate(self, frame: Frame) -> Frame | None:
        """None unless the function stands where DWARF says: the file may have been written anew."""
        defined = self._definitions.get(frame.first_line, ())
        first, here = (bisect_right(self._starts, it) for it in (frame.first_line, frame.line))
        if not (first and here and any(it in frame.system_name for it in defined)):
            return None
        (home, first_line), (source, line) = self._places[first - 1], self._places[here - 1]
        filename = self._paths.get(source) or self._paths.setdefault(source, self._find(source))
        first_line = first_line if source == home else 0
        return frame._replace(filename=filename, line=line, first_line=first_line)

    def _find(self, source: bytes) -> str:
        """The comment's path starts at the top package, which is at or above the C file."""
        relative, directory = os.fsdecode(source), self._directory
        for _ in range(relative.count("/") + 1):
            if os.path.isfile(path := os.path.join(directory, relative)):
                return valid_text(path)
            directory = os.path.dirname(directory)
        return valid_text(relative)


class CythonLines:
    """For the frames of one library."""

    def __init__(self, library: str) -> None:
        self._directory = os.path.dirname(library)
        self._files: dict[str, _CFile] = {}

    def translate(self, frame: Frame) -> Frame:
        if not (frame.filename.endswith((".c", ".cpp")) and _FUNCTION.search(frame.system_name)):
            return frame
        beside = os.path.join(self._directory, os.path.basename(frame.filename))
        for path in (frame.filename, beside):
            file = self._files.get(path) or self._files.setdefault(path, _CFile(path))
            if translated := file.translate(frame):
                return translated
        return frame
