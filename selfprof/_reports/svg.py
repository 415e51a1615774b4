"""A flame graph as a picture. It has no script, so it can be shown wherever an image can."""

import re
import textwrap
from collections.abc import Callable, Iterator
from html import escape
from typing import NamedTuple
from zlib import crc32

from selfprof._model.profile import ProfileData
from selfprof._reports.comparison import Comparison
from selfprof._reports.style import DEFAULT, Style
from selfprof._reports.summary import comparison_notices, parked_note, shares, summarize
from selfprof._reports.tree import ROOT, Node, grow
from selfprof._reports.view import Function, view_of
from selfprof._reports.words import amount, columns, head, percent, printable, without_arguments
from selfprof._support.pacing import breathe

MAX_BOXES = 50_000

_WIDTH = 1200
_MARGIN = 10
_GRAPH_WIDTH = _WIDTH - 2 * _MARGIN
_ROW = 17
_CHARACTER = 6.7  # the advance of an 11 px monospaced font, rounded up
_MIN_SHARE = 0.3 / _GRAPH_WIDTH
_DOTTED = re.compile(r"[\w.<>]+(:\d+)?", re.ASCII)

_Color = tuple[int, int, int]
_NEUTRAL = (212, 215, 220)
_WORSE = (240, 105, 90)
_BETTER = (90, 155, 240)
_ORIGINS = {
    "user": ("your Python", (125, 180, 250)),
    "library": ("libraries", (165, 212, 185)),
    "native": ("native", (248, 200, 120)),
    "kernel": ("kernel", (220, 165, 230)),
    "marker": ("markers", _NEUTRAL),
}
_ALL = Function("all", "marker", "", 0, "")


class _Box(NamedTuple):
    node: Node
    depth: int
    left: int  # in the unit of weights


_Painter = Callable[[Node, Function], tuple[_Color, str]]
"""The colour of a box, and the figures that its tooltip gives."""


def encode(data: ProfileData, style: Style = DEFAULT) -> bytes:
    view, summary = view_of(data, style), summarize(data)

    def paint(node: Node, function: Function) -> tuple[_Color, str]:
        tint = crc32(function.name.encode()) % 8 / 32  # tells neighbours apart
        color = _mix(_ORIGINS[function.origin][1], (255, 255, 255), tint)
        share = percent(node.total, view.total)
        return color, f"{amount(node.total, view.value_type.unit)}, {share}"

    lines = [" · ".join([summary.title, *summary.facts])]
    for heading, split in ("CPU", summary.cpu_split), ("Wall", summary.wall_split):
        if split:
            lines.append(f"{heading}: {' · '.join(shares(split))}")
    if summary.parked_ns:
        lines.append(parked_note(summary.parked_ns))
    lines += [f"Note: {notice}" for notice in summary.notices]
    root = grow(view.stacks, _MIN_SHARE)
    return _picture(lines, list(_ORIGINS.values()), root, view.functions, paint)


def encode_comparison(comparison: Comparison) -> bytes:
    """A box is as wide as its old and new values together, so code that is gone still shows."""

    def paint(node: Node, _: Function) -> tuple[_Color, str]:
        change = comparison.change(node.baseline, node.total)
        strength = 0.3 + 0.7 * abs(change.growth) / node.weight if change.is_real else 0
        color = _mix(_NEUTRAL, _WORSE if change.growth > 0 else _BETTER, strength)
        return color, comparison.describe(change)

    total = f"Total {comparison.value_type.name}: {comparison.describe(comparison.overall())}"
    files = " to ".join(filter(None, (comparison.old.name, comparison.new.name)))
    lines = [
        f"{files} · {total}" if files else total,
        *(f"Note: {notice}" for notice in comparison_notices(comparison)),
    ]
    legend = [("grew", _WORSE), ("shrank", _BETTER), ("within noise", _NEUTRAL)]
    root = grow(comparison.new.stacks, _MIN_SHARE, comparison.old.stacks)
    return _picture(lines, legend, root, comparison.functions, paint)


def _picture(
    lines: list[str],
    legend: list[tuple[str, _Color]],
    root: Node,
    functions: list[Function],
    paint: _Painter,
) -> bytes:
    title = printable(lines[0])
    if not root.weight:
        lines = [*lines, "No samples."]
    width = int(_GRAPH_WIDTH / _CHARACTER)
    lines = [part for line in lines for part in textwrap.wrap(printable(line), width)]
    parts = [_text(line, _MARGIN, _MARGIN + row * _ROW) for row, line in enumerate(lines)]
    top = _MARGIN + len(lines) * _ROW + 4
    parts += _legend(legend, top)
    top += _ROW + 8
    boxes = _boxes(root)
    for node, depth, left in boxes:
        breathe()
        function = _ALL if node.function == ROOT else functions[node.function]
        color, figures = paint(node, function)
        name, scale = printable(function.name), _GRAPH_WIDTH / root.weight
        x, y, span = _MARGIN + left * scale, top + depth * _ROW, node.weight * scale
        room = int((span - 6) / _CHARACTER)
        label = _text(_fitted(name, room), x + 3, y) if room >= 4 else ""
        box = _rectangle(x, y, span - min(1, span / 4), color)
        parts.append(f"<g><title>{escape(f'{name} ({figures})')}</title>{box}{label}</g>")
    height = top + (max((box.depth for box in boxes), default=0) + 1) * _ROW + _MARGIN
    start = (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-size="11" fill="#14181f" '
        "font-family=\"Menlo, Consolas, 'DejaVu Sans Mono', monospace\">\n"
        f'<title>{escape(title)}</title><rect width="100%" height="100%" fill="#fff"/>'
    )
    return "\n".join([start, *parts, "</svg>\n"]).encode()


def _boxes(root: Node) -> list[_Box]:
    """If there are too many, the narrowest go."""
    boxes = []
    pending = [_Box(root, 0, 0)] if root.weight else []
    while pending:
        breathe()
        boxes.append(box := pending.pop())
        left = box.left
        for child in box.node.children:
            pending.append(_Box(child, box.depth + 1, left))
            left += child.weight
    if len(boxes) > MAX_BOXES:
        boxes.sort(key=lambda box: (-box.node.weight, box.depth))
    return boxes[:MAX_BOXES]


def _fitted(name: str, room: int) -> str:
    """A dotted name loses its leading packages first."""
    if columns(name) <= room:
        return name
    if columns(name := without_arguments(name)) <= room:
        return name
    if _DOTTED.fullmatch(name):
        if (dot := name.find(".", len(name) - room)) >= 0:
            return "…" + name[dot + 1 :]
        name = name.rpartition(".")[2]
    return head(name, room - 1) + "…"


def _legend(entries: list[tuple[str, _Color]], y: float) -> Iterator[str]:
    x: float = _MARGIN
    for words, color in entries:
        yield _rectangle(x, y, _ROW - 1, color) + _text(words, x + _ROW + 4, y)
        x += 2 * _ROW + 4 + len(words) * _CHARACTER


def _rectangle(x: float, y: float, width: float, color: _Color) -> str:
    fill = bytes(color).hex()
    return f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{_ROW - 1}" fill="#{fill}"/>'


def _text(text: str, x: float, top: float) -> str:
    return f'<text x="{x:.1f}" y="{top + 12}">{escape(text)}</text>'


def _mix(first: _Color, second: _Color, share: float) -> _Color:
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(first, second, strict=True))
    return red, green, blue
