"""Amounts and names, as a reader sees them."""

import re
import unicodedata
from collections.abc import Sequence

NANOSECONDS = {
    "nanoseconds": 1,
    "microseconds": 10**3,
    "milliseconds": 10**6,
    "seconds": 10**9,
}
"""The length of each unit of time that pprof files use."""

_TIME_STEPS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
_BYTE_STEPS = ((1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))
_MAX_CHARACTERS = 2000
_SIGNATURE = re.compile(r"(?<![^ ])[^ ]+\(…\)(?=[ a-z&]*$)")
# Controls, invisible formatting (which can reverse a line), surrogates, unassigned, line breaks.
_UNPRINTABLE = frozenset({"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"})


def amount(value: float, unit: str) -> str:
    """A time or size to at least three digits, or a count in full."""
    if value == 0:
        return "0"
    if unit in NANOSECONDS:
        return _scaled(value * NANOSECONDS[unit], _TIME_STEPS, "ns")
    if unit == "bytes":
        return _scaled(value, _BYTE_STEPS, "B")
    return f"{round(value):,}"


def _scaled(value: float, steps: tuple[tuple[int, str], ...], smallest: str) -> str:
    for size, symbol in steps:
        scaled = value / size
        if abs(scaled) >= 0.9995:
            decimals = 2 if symbol == "s" or abs(scaled) < 9.995 else int(abs(scaled) < 99.95)
            return f"{scaled:,.{decimals}f} {symbol}"
    return f"{round(value)} {smallest}"


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%" if whole else "-"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: Sequence[str], limit: int) -> str:
    return ", ".join(names[:limit]) + (", …" if names[limit:] else "")


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal or break XML spelled out."""
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS] + "…"
    if text.isprintable():
        return text
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in _UNPRINTABLE
        else character
        for character in text
    )


def columns(text: str) -> int:
    """How many terminal cells printable `text` takes."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def head(text: str, width: int) -> str:
    """The longest start of `text` that takes at most `width` cells."""
    if text.isascii():
        return text[: max(width, 0)]
    used = 0
    for index, character in enumerate(text):
        used += _cells(character)
        if used > width:
            return text[:index]
    return text


def without_arguments(name: str) -> str:
    """Shorten a C++ signature to its qualified name with "<…>" and "(…)". Other names stay."""
    outer, depth = "", 0
    for character in name:
        depth -= character in ">)"
        if depth == 0:
            outer += character + "…" * (character in "<(")
        depth += character in "<("
    found = _SIGNATURE.search(outer) if depth == 0 else None
    return found[0] if found else name


def shorten(text: str, width: int) -> str:
    """`text` in at most `width` cells. The middle goes: both ends of a name matter."""
    if columns(text) <= width:
        return text
    if width < 1:
        return ""
    start = head(text, (width - 1) // 3)
    return start + "…" + head(text[::-1], width - 1 - columns(start))[::-1]
