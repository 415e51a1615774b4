"""Tells us when a thread of `threading` starts, or is given another name."""

import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

_Listener = Callable[[threading.Thread], None]


def watch(on_start: _Listener, on_rename: _Listener, on_inherit: Callable[[], object]) -> None:
    """`on_start` runs on the new thread. `on_inherit` runs in the context that a thread inherits.

    The wrappers stay for good, since others may wrap them in turn.
    """
    thread_class: Any = threading.Thread
    # Wrapping this rather than the bootstrap function adds no frame to the thread's stack.
    set_native_id = getattr(thread_class, "_set_native_id", None)  # eventlet's class lacks it
    name, start = thread_class.name, thread_class.start

    def begin(thread: threading.Thread) -> None:
        if set_native_id:
            set_native_id(thread)
        on_start(thread)

    def rename(thread: threading.Thread, text: str) -> None:
        name.fset(thread, text)
        on_rename(thread)

    def start_without_labels(thread: Any) -> None:
        if getattr(thread, "_context", True) is None:
            thread._context = copy_context()
            thread._context.run(on_inherit)
        start(thread)

    thread_class._set_native_id = begin
    thread_class.name = name.setter(rename)
    if getattr(sys.flags, "thread_inherit_context", False):
        thread_class.start = start_without_labels


def running() -> dict[int, threading.Thread]:
    """Returns the threads by `ident`. threading.enumerate() takes a lock that gevent may patch."""
    return threading._active.copy()  # type: ignore[attr-defined, no-any-return]
