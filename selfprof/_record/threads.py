"""Arms Python threads as they start, and knows the names of threads."""

import sys
import threading
from _thread import get_native_id
from _weakref import ref
from collections.abc import Callable
from contextvars import copy_context

from selfprof._native._core import lib
from selfprof._record import labels
from selfprof._support.hints import Any
from selfprof._support.text import MAX_LABEL_VALUE_BYTES, valid_text

_MAX_REMEMBERED = 50_000

# By kernel id. The name stands in once the object is gone, since samples outlive their threads.
_known: dict[int, tuple[ref[threading.Thread], str]] = {}
_ended: list[int] = []
_watching = False
_hooked = False


def watch() -> None:
    global _watching, _hooked
    if not _hooked:
        _hooked = True
        _hook(threading.Thread)
    _known.clear()
    for thread in _running():
        _remember(thread, thread.native_id)
    # After a fork, older releases leave the parent's id on the thread that forked.
    forker = _by_ident(threading.get_ident())
    if forker is not None:
        _remember(forker, get_native_id())
    _watching = True


def unwatch() -> None:
    """The hooks stay, and do nothing: others may have wrapped them since."""
    global _watching
    _watching = False


def _hook(thread_class: Any) -> None:
    # Wrapping this rather than the bootstrap function adds no frame to the thread's stack.
    set_native_id: Callable[[Any], None] = thread_class._set_native_id
    start: Callable[[Any], None] = thread_class.start

    def begin(thread: threading.Thread) -> None:
        set_native_id(thread)
        if _watching and _remember(thread, get_native_id()):  # not for gevent's look-alikes
            lib.sp_thread_begin(False)

    def start_without_labels(thread: Any) -> None:
        """A pool's thread must not keep the labels of the request that made the pool grow."""
        if getattr(thread, "_context", True) is None:
            thread._context = copy_context()
            thread._context.run(labels.current.set, labels.NO_LABELS)
        start(thread)

    thread_class._set_native_id = begin
    if getattr(sys.flags, "thread_inherit_context", False):
        thread_class.start = start_without_labels


def _running() -> list[threading.Thread]:
    """Not threading.enumerate(), whose lock gevent may have patched."""
    return list(threading._active.copy().values())  # type: ignore[attr-defined]


def _by_ident(ident: int | None) -> threading.Thread | None:
    return threading._active.get(ident)  # type: ignore[attr-defined, no-any-return]


def native_id_of(ident: int | None) -> int:
    """The kernel's id for a `threading.get_ident()`, or 0."""
    thread = _by_ident(ident)
    return (thread and thread.native_id) or 0


def _remember(thread: threading.Thread, tid: int | None) -> bool:
    if tid is None or tid in _known:
        return False
    if len(_known) < _MAX_REMEMBERED:
        _known[tid] = (ref(thread), getattr(thread, "_name", ""))
    return True


def name_of(tid: int) -> str:
    if known := _known.get(tid):
        return valid_text(getattr(known[0](), "_name", known[1]), MAX_LABEL_VALUE_BYTES)
    try:
        with open(f"/proc/self/task/{tid}/comm", "rb", buffering=0) as file:
            return f"{file.read(64).decode(errors='backslashreplace').strip()} (native)"
    except OSError:
        return "(native)"


def forget_ended() -> None:
    """Call it after each drain. A name is kept until one drain has begun after the thread's end."""
    for tid in _ended:
        _known.pop(tid, None)
    running = _running()
    _ended.clear()
    if len(_known) > len(running):
        alive = set(map(id, running))
        _ended.extend(
            tid for tid, (thread, _) in _known.copy().items() if id(thread()) not in alive
        )
