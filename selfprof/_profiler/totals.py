"""Totals by stack and labels, which can be thinned out without bias.

To thin, light entries are pooled until a pool is heavy enough. Whenever two meet, one gets the
values of both, with a chance in proportion to its own. So the total stays exact, and every share
stays right on average.
"""

from _random import Random  # the state of `random` is the application's
from collections.abc import Iterable

from selfprof._support.pacing import breathe, paced
from selfprof._support.text import Labels

Key = tuple[bytes, Labels]
Values = tuple[int, int, int]  # count, weight and wall time

_BYTES_AN_ENTRY = 250  # besides its stack
_MARKER_BYTES = 4  # a stack of one frame, such as [lost], keeps its exact value

_chance = Random().random


class Tally:
    def __init__(self, least: int = 0) -> None:
        self.totals: dict[Key, Values] = {}
        self.size_bytes = 0
        self.least = least  # a new entry with less weight or wall time than this joins a pool
        self._keeps_labels = True
        self._pools: dict[object, Key] = {}  # the entries that are still too light

    def add(self, key: Key, values: Values) -> None:
        totals = self.totals
        known = totals.get(key)
        if known is not None:
            totals[key] = (known[0] + values[0], known[1] + values[1], known[2] + values[2])
        elif not (self.least and self._joins_pool(key, values)):
            totals[key] = values
            self.size_bytes += len(key[0]) + _BYTES_AN_ENTRY

    def _joins_pool(self, key: Key, values: Values) -> bool:
        count, weight, wall_ns = values
        size = wall_ns or weight
        if size >= self.least or len(key[0]) <= _MARKER_BYTES:
            return False
        kind = (self._keeps_labels and key[1], weight > 0)
        holder = self._pools.pop(kind, None)
        held = self.totals[holder] if holder else (0, 0, 0)
        if holder is None or (held[2] or held[1]) >= self.least:  # it may have grown by itself
            self._pools[kind] = key
            return False
        both = (held[0] + count, held[1] + weight, held[2] + wall_ns)
        whole = both[2] or both[1]
        if _chance() * whole < size:
            del self.totals[holder]
            self.size_bytes += len(key[0]) - len(holder[0])
            holder = key
        self.totals[holder] = both
        if whole < self.least:
            self._pools[kind] = holder
        return True

    def entries(self) -> Iterable[tuple[Key, Values]]:
        return zip(paced(list(self.totals)), list(self.totals.values()), strict=True)

    def thinned(self, keep_labels: bool) -> "Tally":
        """A tally with half to two thirds of the entries, if enough have labels in common."""
        sizes = [wall_ns or weight for _, (_, weight, wall_ns) in self.entries()]
        typical = sorted(sizes[:: 1 + len(sizes) // 1000])
        breathe()
        thin = Tally(2 * typical[len(typical) * 2 // 3] if typical else 0)
        thin._keeps_labels = keep_labels
        for key, values in self.entries():
            thin.add(key, values)
        thin._keeps_labels = True
        return thin
