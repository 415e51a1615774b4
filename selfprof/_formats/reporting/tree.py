"""The call tree, grown only as far as it will be shown."""

from selfprof._formats.reporting.view import Stack
from selfprof._model.pacing import breathe

ROOT = -1


class Node:
    __slots__ = ("baseline", "children", "function", "total", "weight")

    def __init__(self, function: int) -> None:
        self.function = function
        self.total = 0
        self.baseline = 0  # the total in the profile that this one is compared with
        self.weight = 0  # the room it deserves: absolute values, of both profiles
        self.children: list[Node] = []  # heaviest first


_Entry = tuple[Stack, int, int]  # with its value and its baseline


def grow(
    stacks: dict[Stack, int], min_share: float, baseline: dict[Stack, int] | None = None
) -> Node:
    """The nodes that have at least `min_share` of all weight, under a root for the whole."""
    entries = [(stack, value, 0) for stack, value in stacks.items()]
    entries += [(stack, 0, value) for stack, value in (baseline or {}).items()]
    root = _summed(ROOT, entries)
    pending = [(root, entries, 0)]
    while pending:
        node, entries, depth = pending.pop()
        by_callee: dict[int, list[_Entry]] = {}
        for entry in entries:
            breathe()
            if depth < len(entry[0]):
                by_callee.setdefault(entry[0][depth], []).append(entry)
        for function, group in by_callee.items():
            child = _summed(function, group)
            if child.weight and child.weight >= min_share * root.weight:
                node.children.append(child)
                pending.append((child, group, depth + 1))
        node.children.sort(key=lambda child: (-child.weight, child.function))
    return root


def _summed(function: int, entries: list[_Entry]) -> Node:
    node = Node(function)
    for _, value, baseline in entries:
        breathe()
        node.total += value
        node.baseline += baseline
        node.weight += abs(value) + abs(baseline)
    return node
