"""Cython's C names: __pyx_pw_4shop_4Cart_13total is shop.Cart.total."""

import re

# f is a cdef function, pf the body of a def, pw its wrapper, and gb the body of a generator.
_FUNCTION = re.compile(r"(?:__pyx_fuse_\d+(?:_\d+)*)?__pyx_(f|pf|pw|gb)_(?=\d)")
_NUMBER = re.compile(r"\d{1,3}")


def demangle(symbol: str, module: str) -> str | None:
    """`module` is the extension's own name, without its package."""
    if symbol.startswith("__pyx_pymod_exec_"):
        return f"{symbol.removeprefix('__pyx_pymod_exec_')}.<module>"
    match = _FUNCTION.match(symbol)
    if match is None:
        return None
    kind, at = match[1], match.end()
    scopes: list[str] = []
    while length := _NUMBER.match(symbol, at):
        end = length.end() + int(length[0])
        if symbol[end : end + 1] != "_" or end + 1 == len(symbol):
            break
        scopes.append(symbol[length.end() : end])
        at = end + 1
    name = symbol[at:]
    if name[:1].isdigit():
        name = name.lstrip("0123456789")
    elif kind != "f" and len(scopes) > 1 and _is_counted(kind, scopes[-1], name, module):
        name = f"{scopes.pop()}_{name}"
    name = re.sub(r"^__pyx_fuse_\d+(?:_\d+)*", "", name)
    return ".".join((*scopes, name)) if scopes and name else None


def _is_counted(kind: str, scope: str, name: str, module: str) -> bool:
    """Whether 4work_hard is work_hard, counted as the fourth, rather than work.hard.

    Only the first body in a scope has no counter, and the counters of bodies are even.
    """
    if kind != "pf":
        return True
    is_class = scope.lstrip("_")[:1].isupper() or name.startswith("__")
    return len(scope) % 2 == 0 and scope != module and not is_class
