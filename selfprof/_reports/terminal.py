"""Lines of text that fit a terminal, and what a stream can show."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple, Self, TextIO

from selfprof._reports.words import columns, counted, head, printable, shorten, without_arguments

UNLIMITED = sys.maxsize

_STYLES = {
    "bold": "1",
    "dim": "2",
    "warning": "33",
    "worse": "31",
    "better": "32",
    "user": "1;34",
    "native": "33",
    "kernel": "35",
    "marker": "2",
}
_TO_ASCII = str.maketrans("├└│─…·", "|`|-~|")
_MIN_NAME_CELLS = 16


def is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, OSError, ValueError):  # a stand-in, or closed
        return False


def is_capable(stream: TextIO | None) -> bool:
    """Whether `stream` is a terminal that understands escape sequences."""
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def wants_color(stream: TextIO | None) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return is_capable(stream)


def width_of(stream: TextIO | None) -> int:
    """COLUMNS, else the terminal's width. A pipe or a file gets whole names."""
    setting = os.environ.get("COLUMNS", "")
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    if stream is None or not is_terminal(stream):
        return UNLIMITED
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except (AttributeError, OSError, ValueError):
        return 80


def encodable(text: str, stream: TextIO | None) -> str:
    """`text` in characters that `stream` can write, each taking the place of one."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_TO_ASCII).encode(encoding, "replace").decode(encoding)
    return text


class Span(NamedTuple):
    text: str
    style: str = ""


class Row(NamedTuple):
    """Figures, then a name that is shortened to fit, then a note that goes if it does not fit."""

    figures: Sequence[str]
    name: Span
    note: str = ""
    indent: str = ""
    figure_style: str = ""
    code: str = ""  # a line of source, which follows the name and loses its end first


def at_most(rows: list[Row], limit: int, noun: str) -> list[Row]:
    """The first `limit` rows, or all if that is 0, and a line that counts the others."""
    if not limit or len(rows) <= limit:
        return rows
    more = counted(len(rows) - limit, f"more {noun}")
    return [*rows[:limit], Row([""] * len(rows[0].figures), Span(f"… {more}", "dim"))]


class Page:
    """Collects lines. All text passes through here, so none of it can steer the terminal."""

    def __init__(self, width: int, color: bool) -> None:
        self.width = max(width, 1)
        self._color = color
        self.lines: list[str] = []

    @classmethod
    def suiting(cls, stream: TextIO) -> Self:
        return cls(width_of(stream), wants_color(stream))

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def write(self, stream: TextIO) -> None:
        stream.write(encodable(str(self), stream) + "\n")

    def line(self, *spans: Span) -> None:
        """One line, cut off at the edge."""
        parts, room = [], self.width
        for span in spans:
            text = head(printable(span.text), room)
            room -= columns(text)
            code = _STYLES.get(span.style) if self._color and text.strip() else None
            parts.append(f"\x1b[{code}m{text}\x1b[0m" if code else text)
        self.lines.append("".join(parts).rstrip())

    def flow(self, items: Sequence[Span], separator: str = " · ") -> None:
        """Items side by side, on as many lines as they need."""
        spans: list[Span] = []
        used = 0
        for item in items:
            text = shorten(printable(item.text), self.width)
            if spans and used + len(separator) + columns(text) > self.width:
                self.line(*spans)
                spans, used = [], 0
            if spans:
                spans.append(Span(separator, "dim"))
                used += len(separator)
            spans.append(Span(text, item.style))
            used += columns(text)
        if spans:
            self.line(*spans)

    def paragraph(self, text: str, style: str = "") -> None:
        self.flow([Span(word, style) for word in printable(text).split(" ")], " ")

    def table(
        self, headings: Sequence[str], rows: Sequence[Row], *, keep_notes: bool = False
    ) -> None:
        """After an empty line. The last heading stands over the names.

        With `keep_notes`, all notes go on lines of their own if one of them does not fit.
        """
        self.line()
        rows = [Row(headings[:-1], Span(headings[-1], "bold"), figure_style="bold"), *rows]
        widths = [max(map(len, column)) for column in zip(*(r.figures for r in rows), strict=True)]
        margin = sum(widths) + 2 * len(widths)
        room = self.width - margin
        texts = [_fitted(row, room) for row in rows]
        notes = [f"  {printable(row.note)}" if row.note else "" for row in rows]
        fits = [columns("".join(it) + note) <= room for it, note in zip(texts, notes, strict=True)]
        below = keep_notes and not all(fits)
        for row, (indent, name, code), note, fit in zip(rows, texts, notes, fits, strict=True):
            figures = "".join(f"{text:>{n}}  " for text, n in zip(row.figures, widths, strict=True))
            self.line(
                Span(figures, row.figure_style),
                Span(indent, "dim"),
                Span(name, row.name.style),
                Span(code),
                Span(note if fit and not below else "", "dim"),
            )
            if below and note:
                self.line(Span(" " * margin + "  " + shorten(note[2:], room - 2), "dim"))


def _fitted(row: Row, room: int) -> tuple[str, str, str]:
    """The indent, the name and the code."""
    spare = max(room - _MIN_NAME_CELLS, 0)
    indent = row.indent[max(len(row.indent) - spare, 0) :]
    room -= len(indent)
    name = printable(row.name.text)
    if row.name.style == "native" and columns(name) > room:
        name = without_arguments(name)
    name = shorten(name, room)
    room -= columns(name)
    code = f"  {printable(row.code)}" if row.code else ""
    return indent, name, code if columns(code) <= room else head(code, room - 1) + "…"
