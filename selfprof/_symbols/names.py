"""Turns a symbol into the name of a frame."""

import re

# What compilers append to the pieces and copies of a function, and linkers to its versions.
_SUFFIXES = re.compile(
    r"(?:\.(?:cold|warm|isra|constprop|part|lto_priv|llvm|localalias|__uniq|__part|specialized"
    r"|clone|org|\d+))+$"
)


def readable_name(symbol: str, offline: bool) -> str:
    name = symbol.partition("@")[0] or symbol
    return _SUFFIXES.sub("", name) or name
