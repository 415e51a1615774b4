"""The call tree, grown only as far as it will be shown."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from selfprof._reports.view import Stack
from selfprof._support.pacing import breathe

ROOT = -1

_SORT_RUN = 512


class Node(NamedTuple):
    function: int
    total: int
    baseline: int  # the total in the profile that this one is compared with
    weight: int  # the room it deserves: absolute values, of both profiles
    children: list["Node"]  # heaviest first


def grow(
    stacks: dict[Stack, int], min_share: float, baseline: dict[Stack, int] | None = None
) -> Node:
    """The nodes that have at least `min_share` of all weight, under a root for the whole.

    Once stacks are sorted, those that pass through a node are a range, which a search finds and
    running sums add up. So a node costs the same however many stacks it has.
    """
    baseline = baseline or {}
    ordered = _sorted(stacks | baseline)
    values, baselines, weights = [0], [0], [0]
    for stack in ordered:
        breathe()
        value, old = stacks.get(stack, 0), baseline.get(stack, 0)
        values.append(values[-1] + value)
        baselines.append(baselines[-1] + old)
        weights.append(weights[-1] + abs(value) + abs(old))

    def node_of(function: int, start: int, end: int) -> Node:
        total, old, weight = (it[end] - it[start] for it in (values, baselines, weights))
        return Node(function, total, old, weight, [])

    root = node_of(ROOT, 0, len(ordered))
    min_weight = max(min_share * root.weight, 1)
    pending = [(root, 0, len(ordered), 0)]
    while pending:
        node, start, end, depth = pending.pop()
        if start < end and len(ordered[start]) == depth:  # the stack that ends here sorts first
            start += 1
        while start < end:
            breathe()
            function = ordered[start][depth]
            stop = bisect_right(ordered, function, start, end, key=itemgetter(depth))
            if weights[stop] - weights[start] >= min_weight:
                node.children.append(node_of(function, start, stop))
                pending.append((node.children[-1], start, stop, depth + 1))
            start = stop
        node.children.sort(key=lambda child: -child.weight)
    return root


def _sorted(stacks: Iterable[Stack]) -> list[Stack]:
    """In short runs and a merge, since one sort of them all would hold the GIL throughout."""
    runs, remaining = [], iter(stacks)
    while run := sorted(islice(remaining, _SORT_RUN)):
        breathe()
        runs.append(run)
    ordered = []
    for stack in heapq.merge(*runs):
        breathe()
        ordered.append(stack)
    return ordered
