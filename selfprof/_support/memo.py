"""Dictionaries that fill themselves."""

from collections.abc import Callable
from itertools import count
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Memo(dict[_Key, _Value]):
    """Computes what it lacks. `map(memo.__getitem__, stack)` runs no bytecode for known keys."""

    def __init__(self, compute: Callable[[_Key], _Value]) -> None:
        self._compute = compute

    def __missing__(self, key: _Key) -> _Value:
        value = self[key] = self._compute(key)
        return value


def numbering(first: int = 0) -> Memo[_Key, int]:
    """Gives each new key the next number. Iterating yields the keys in that order."""
    numbers = count(first)
    return Memo(lambda _: next(numbers))
