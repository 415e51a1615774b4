"""Turns a symbol into the name of a frame."""

import re

from selfprof._support.pacing import breathe
from selfprof._support.text import valid_text
from selfprof._symbols.demangle import cxx, cython, numba, rust, rust_brief

MAX_NAME_BYTES = 1024
_MAX_MANGLED_CHARACTERS = 8192
_LONG_RUST_CHARACTERS = 120

# What compilers append to the pieces and copies of a function, with or without a number.
_PIECES = ("cold", "warm", "part", "__part", "org", "eh")
_COPIES = ("isra", "constprop", "specialized", "clone", "lto_priv", "llvm", "localalias", "__uniq")


def _without_suffixes(symbol: str) -> str:
    first, *rest = symbol.split(".")
    while rest and (rest[-1] in _PIECES + _COPIES or rest[-1].isdigit()):
        rest.pop()
    return ".".join((first, *rest)) or symbol


def _demangled(symbol: str, library: str) -> str | None:
    if symbol.startswith("__pyx_"):
        return cython.demangle(symbol, library.rpartition("/")[2].partition(".")[0])
    if library == "[jit]" and (name := numba.demangle(symbol[:_MAX_MANGLED_CHARACTERS])):
        return name
    if not symbol.startswith(("_Z", "_R")) or len(symbol) > _MAX_MANGLED_CHARACTERS:
        return None
    if name := rust.demangle(symbol):
        return rust_brief.shorten(name) if len(name) > _LONG_RUST_CHARACTERS else name
    breathe()
    mangled, dot, suffix = symbol.partition(".")
    name = cxx.demangle(mangled)
    return f"{name} [clone .{suffix}]" if name and dot else name


def _without_deep_arguments(name: str) -> str:
    """Templates make names of any length. Their outer parts tell the most."""
    pieces = re.split(r"(operator[<>=-]+|->|<|>)", name)
    for max_depth in (3, 2, 1, 0):
        kept, depth = [], 0
        for piece in pieces:
            breathe()
            depth -= piece == ">"
            if depth <= max_depth:
                kept.append("<..." if piece == "<" and depth == max_depth else piece)
            depth += piece == "<"
        name = "".join(kept)
        if len(name) <= MAX_NAME_BYTES:
            break
    return name


def readable_name(symbol: str, library: str = "") -> str:
    """Never fails: a symbol that cannot be demangled stays as it is."""
    name = symbol[: 2 * _MAX_MANGLED_CHARACTERS]
    if " " not in name:  # a JIT's names are free text
        name = _without_suffixes(name.partition("@")[0] or name)
    try:
        name = _demangled(name, library) or name
    except Exception:  # damaged or too complex
        return valid_text(name, MAX_NAME_BYTES)
    if len(name) > MAX_NAME_BYTES:
        name = _without_deep_arguments(name)
    return valid_text(name, MAX_NAME_BYTES)
