"""A dict with a cap, for what is costly to work out and safe to forget."""

from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Cache(Generic[_Key, _Value]):
    """Keeps two generations: what was not used while the newer one filled up is dropped.

    It holds at most `capacity`, and one entry more in each generation. Threads may share it
    without a lock, since a race can only lose an entry.
    """

    def __init__(self, capacity: int) -> None:
        self._generation_capacity = capacity // 2
        self._newer: dict[_Key, tuple[_Value, int]] = {}
        self._older: dict[_Key, tuple[_Value, int]] = {}
        self._used = 0

    def get(self, key: _Key) -> _Value | None:
        entry = self._newer.get(key)
        if entry is None and (entry := self._older.pop(key, None)):
            self.put(key, *entry)
        return entry[0] if entry else None

    def put(self, key: _Key, value: _Value, size: int) -> _Value:
        if self._used >= self._generation_capacity:
            self._older, self._newer, self._used = self._newer, {}, 0
        self._newer[key] = value, size
        self._used += size
        return value
