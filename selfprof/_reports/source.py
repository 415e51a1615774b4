"""The source lines that samples fell on, from the files of this machine."""

import io
import linecache
import stat
import tokenize
from typing import Any, NamedTuple

from selfprof._reports.origins import is_installed
from selfprof._reports.words import printable
from selfprof._support.pacing import breathe
from selfprof._support.system import open, os

CONTEXT_LINES = 2
MAX_FILE_BYTES = 4 << 20
MAX_TOTAL_BYTES = 64 << 20  # read, for all files together
MAX_LINE_CHARACTERS = 200

# A profile can name any file, and the page is made to be passed on. So only code is read.
_SUFFIXES = (
    *(".py", ".pyx", ".pxd", ".pxi", ".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"),
    *(".rs", ".go", ".f", ".f90", ".s", ".html", ".jinja", ".jinja2", ".j2"),
)


class Excerpt(NamedTuple):
    lines: dict[int, str]
    changed: bool  # after the profile began, so these may not be the lines that ran


def excerpts(wanted: dict[str, set[int]], start_ns: int) -> dict[str, Excerpt]:
    """For each file that can be read, the wanted lines and their neighbours."""
    found, budget = {}, MAX_TOTAL_BYTES
    for path in sorted(wanted, key=is_installed):  # the user's own files first
        breathe()
        content, modified_ns = _read(path, min(budget, MAX_FILE_BYTES))
        budget -= len(content)
        lines, encoding = content.splitlines(), _encoding(content)
        numbers = {
            number
            for line in wanted[path]
            for number in range(max(line - CONTEXT_LINES, 1), line + CONTEXT_LINES + 1)
            if number <= len(lines)
        }
        if numbers:
            texts = {number: _text(lines[number - 1], encoding) for number in sorted(numbers)}
            found[path] = Excerpt(texts, changed=0 < start_ns < modified_ns)
    return found


def _read(path: str, max_bytes: int) -> tuple[bytes, int]:
    """The content and its time, or nothing."""
    try:
        if path.lower().endswith(_SUFFIXES) and os.path.realpath(path).lower().endswith(_SUFFIXES):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
                with open(path, "rb") as file:
                    return file.read(max_bytes), status.st_mtime_ns
    except (OSError, ValueError):
        pass
    return _in_memory(path)[:max_bytes], 0


def _in_memory(path: str) -> bytes:
    """A notebook keeps its cells where tracebacks look, with no time, since they have no file."""
    entry: tuple[Any, ...] = linecache.cache.get(path, ())
    is_cell = len(entry) == 4 and entry[1] is None and not path.startswith("<string>")
    return "".join(entry[2]).encode("utf-8", "replace") if is_cell else b""


def _encoding(content: bytes) -> str:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        b"#".decode(encoding, "replace")  # a coding line can name a codec that is not for text
    except (SyntaxError, LookupError, UnicodeError):
        return "utf-8"
    return encoding


def _text(line: bytes, encoding: str) -> str:
    text = line[: 4 * MAX_LINE_CHARACTERS].decode(encoding, "replace").expandtabs().rstrip()
    cut = "…" if len(text) > MAX_LINE_CHARACTERS else ""
    return printable(text[:MAX_LINE_CHARACTERS]) + cut
