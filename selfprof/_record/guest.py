"""The core's built-in functions. Unlike calls through cffi, they keep the GIL.

core.h lists the kinds of posts, and cpython/guest.h says what a guest is.
"""

from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from selfprof._native._core import lib

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_made: dict[str, Any] = {}
lib.sp_make_builtins(id(_made))

post: Callable[[int, int, bytes], None] = _made["post"]
"""post(kind, number, content) puts a record into the ring."""

as_guest: Callable[..., object] = _made["as_guest"]
"""The first call on a thread of ours: as_guest(function, *arguments)."""

wait: Callable[[Callable[..., int], tuple[Any, ...]], int] = _made["wait"]
"""wait(lib.function, arguments) is how a guest sleeps."""

rouse: Callable[[object], None] = _made["rouse"]
"""rouse(span) tells wall mode that a request begins."""

renew: Callable[[], None] = _made["renew"]
let_go: Callable[[list[Any]], None] = _made["let_go"]
thread_values: Callable[[Any], list[tuple[int, Any, Any]]] = _made["thread_values"]
caller: Callable[[], bytes | None] = _made["caller"]
working_for: Callable[[bytes, Callable[..., object]], Callable[..., object]] = _made["working_for"]
is_guarded: bool = _made["is_guarded"]

_uninterrupted = _made["uninterrupted"]


def uninterrupted(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Neither Ctrl-C, nor a signal handler, nor a finalizer gets into the middle of this call."""
    result: _Result = _uninterrupted(function, arguments)
    return result
