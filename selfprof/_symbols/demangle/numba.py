"""Numba's symbols: _ZN4shop5totalB2v1B38c8tJ...Ex is shop.total, whatever its argument types."""

import re

from selfprof._symbols.demangle.cursor import Cursor

# Its wrappers have a prefix: `cpython` for calls from Python, `cfunc.` for those from C.
_SYMBOL = re.compile(r"(\w+\.)?_ZN(7cpython)?(\d\w+?)B\d+v\d+[BE]")
_SCOPE = re.compile(r"_3c(\w+?)_3e")


def demangle(symbol: str) -> str | None:
    match = _SYMBOL.match(symbol)
    if match is None:
        return None
    cursor, parts = Cursor(match[3]), []
    while cursor.peek().isdigit():
        parts.append(_SCOPE.sub(r"<\1>", cursor.take(int(cursor.digits()))))
    return None if cursor.peek() else ".".join(parts)


def is_wrapper(symbol: str) -> bool:
    match = _SYMBOL.match(symbol)
    return bool(match and (match[1] or match[2]))
