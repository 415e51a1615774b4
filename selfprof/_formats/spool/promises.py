"""Names that a spool gives only after the rows that need them: those of requests and addresses."""

from typing import Any, NamedTuple

from selfprof._model.recording import NamedFrame, RawFrame
from selfprof._support.text import Labels

_KEPT_NS = 60 * 10**9
_MAX_PROMISES = 100_000


class _Promise(NamedTuple):
    time_ns: int
    places: list[tuple[list[Any], int]]  # tables, and indexes into them


class Promises:
    """The names that are still awaited. When one comes, the tables that lack it are corrected.

    A name may come in a later segment than the rows that need it.
    """

    def __init__(self) -> None:
        self._open: dict[tuple[str, int], _Promise] = {}  # oldest first
        self._now_ns = 0

    def advance(self, now_ns: int) -> None:
        self._now_ns = now_ns
        while self._open:
            key, (time_ns, _) = next(iter(self._open.items()))
            if time_ns and abs(now_ns - time_ns) < _KEPT_NS:
                return
            promise = self._open.pop(key)
            if not time_ns:  # it came before the first window
                self._open[key] = promise._replace(time_ns=now_ns or 1)

    def any_since(self, time_ns: int) -> bool:
        return bool(self._open) and next(reversed(self._open.values())).time_ns >= time_ns

    def clear(self) -> None:
        """Another process has other requests and addresses."""
        self._open.clear()
        self._now_ns = 0

    def await_request(self, number: int, label_sets: list[Labels]) -> None:
        """The last of `label_sets` is to get the labels of this request, once they come."""
        self._await(("request", number), label_sets)

    def await_address(self, address: int, frames: list[RawFrame]) -> None:
        self._await(("address", address), frames)

    def _await(self, key: tuple[str, int], table: list[Any]) -> None:
        if len(self._open) < _MAX_PROMISES:
            promise = self._open.setdefault(key, _Promise(self._now_ns, []))
            promise.places.append((table, len(table) - 1))

    def label_request(self, number: int, labels: Labels) -> None:
        for table, index in self._places(("request", number)):
            table[index] = tuple(sorted(dict(labels + table[index]).items()))

    def name_address(self, address: int, name: str) -> None:
        for table, index in self._places(("address", address)):
            is_kernel = isinstance(table[index], NamedFrame)
            table[index] = NamedFrame(name, "kernel" if is_kernel else "jit", address)

    def _places(self, key: tuple[str, int]) -> list[tuple[list[Any], int]]:
        promise = self._open.pop(key, None)
        return promise.places if promise else []
