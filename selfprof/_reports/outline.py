"""A call tree pruned to a screenful of lines."""

from itertools import groupby
from typing import NamedTuple

from selfprof._reports.tree import Node, grow
from selfprof._reports.view import Function, View

_MIN_SHARE = 0.01
_SAME_WEIGHT = 0.97  # a callee with this much of its caller's weight tells nothing new
_MAX_CHAIN_LINES = 9


class Line(NamedTuple):
    total: int
    function: Function | None  # None stands for several frames that were left out
    frames: int  # more than one for recursion, and for frames left out
    indent: str = ""
    packages: tuple[str, ...] = ()  # of the frames left out


def outline(view: View, max_lines: int) -> list[Line]:
    """Lines in reading order. Indentation grows only where the tree branches."""
    root = grow(view.stacks, _MIN_SHARE)
    share = _MIN_SHARE
    while True:
        lines = _lines(root, view.functions, share * root.weight)
        if len(lines) <= max_lines or share > 0.3:
            return lines
        share *= 1.25


def _lines(root: Node, functions: list[Function], min_weight: float) -> list[Line]:
    def callees(node: Node) -> list[Node]:
        return [child for child in node.children if child.weight >= min_weight]

    lines: list[Line] = []
    pending: list[tuple[Node, str, str]] = []  # with the indents of its first and later lines

    def push(nodes: list[Node], indent: str) -> None:
        if len(nodes) == 1:
            pending.append((nodes[0], indent, indent))
            return
        for node in reversed(nodes):
            first, later = ("└─ ", "   ") if node is nodes[-1] else ("├─ ", "│  ")
            pending.append((node, indent + first, indent + later))

    push(callees(root), "")
    while pending:
        node, first, later = pending.pop()
        chain = [node]
        while len(below := callees(chain[-1])) == 1 and (
            below[0].weight >= _SAME_WEIGHT * node.weight or below[0].function == chain[-1].function
        ):
            chain.append(below[0])
        for index, line in enumerate(_folded(chain, functions)):
            lines.append(line._replace(indent=later if index else first))
        push(below, later)
    return lines


def _folded(chain: list[Node], functions: list[Function]) -> list[Line]:
    """Shorten a chain of calls to its ends, the user's own code and what that code calls."""
    lines = []
    for index, run in groupby(chain, key=lambda node: node.function):
        nodes = list(run)
        lines.append(Line(nodes[0].total, functions[index], len(nodes)))
    is_own = [line.function is not None and line.function.origin == "user" for line in lines]
    keep = [
        index in (0, len(lines) - 1) or is_own[index] or is_own[index - 1]
        for index in range(len(lines))
    ]
    kept = [index for index, wanted in enumerate(keep) if wanted]
    for index in kept[2 : 2 - _MAX_CHAIN_LINES]:
        keep[index] = False
    folded = []
    for wanted, pairs in groupby(zip(keep, lines, strict=True), key=lambda pair: pair[0]):
        group = [line for _, line in pairs]
        if wanted or len(group) == 1:
            folded += group
            continue
        packages = dict.fromkeys(_package(line.function) for line in group if line.function)
        frames = sum(line.frames for line in group)
        folded.append(Line(group[0].total, None, frames, packages=tuple(filter(None, packages))))
    return folded


def _package(function: Function) -> str:
    if function.origin in ("user", "library"):
        return function.name.partition(".")[0]
    return function.library.rpartition("/")[2].partition(".")[0]
