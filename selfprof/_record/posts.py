"""Tells the store the names of threads and the labels of requests, from the host's own threads."""

import threading

from selfprof._host import threads
from selfprof._native._core import lib
from selfprof._record import labels, spans
from selfprof._record.buffers import fetch_numbers
from selfprof._record.guest import let_go, post
from selfprof._support import system
from selfprof._support.text import MAX_LABEL_VALUE_BYTES, valid_text

_ENDED, _SLOW, _COUNTED = lib.SP_REQUEST_ENDED, lib.SP_SLOW_REQUEST_ENDED, lib.SP_REQUEST_COUNTED

_is_watching = _has_hooks = False


def watch_threads() -> None:
    """Name the threads that are running, and name and arm all later ones as they start."""
    global _is_watching, _has_hooks
    if not _has_hooks:
        _has_hooks = True
        # A pool's thread must not keep the labels of the request that made the pool grow.
        threads.watch(_on_start, _on_rename, lambda: labels.current.set(labels.NO_LABELS))
    _is_watching = True
    for tid, thread in _by_kernel_id().items():
        _name_thread(tid, thread)


def unwatch_threads() -> None:
    global _is_watching
    _is_watching = False


def _by_kernel_id() -> dict[int, threading.Thread]:
    """Green threads share the id of the one that runs them, which came first."""
    running = threads.running()
    found = {getattr(it, "native_id", 0) or 0: it for it in reversed(running.values())}
    if 0 in found:  # eventlet's threads have none
        found.setdefault(system.os.getpid(), threading.main_thread())
        del found[0]
    # After a fork, older releases leave the parent's id on the thread that forked.
    main, pid = threading.main_thread(), system.os.getpid()
    main_id = getattr(main, "native_id", 0)
    if pid not in found and not system.os.path.exists(f"/proc/self/task/{main_id}"):
        found[pid] = main
    if forker := running.get(system.thread.get_ident()):
        found[system.thread.get_native_id()] = forker
    return found


def _on_start(thread: threading.Thread) -> None:
    if _is_watching and thread._ident == system.thread.get_ident():  # type: ignore[attr-defined]
        _name_thread(system.thread.get_native_id(), thread)
        lib.sp_thread_begin(False)


def _on_rename(thread: threading.Thread) -> None:
    if _is_watching and thread.ident is not None:
        for tid, its_thread in _by_kernel_id().items():
            if its_thread is thread:
                _name_thread(tid, thread)


def _name_thread(tid: int, thread: threading.Thread) -> None:
    name = valid_text(getattr(thread, "_name", ""), MAX_LABEL_VALUE_BYTES)
    post(lib.SP_THREAD_NAMED, tid, name.encode())


def end_span(span: spans.Span, *, slow: bool) -> None:
    """Label and count a span that has ended. The store keeps a slow one's totals for the taking."""
    marshalled = span.marshalled_labels()
    post(_SLOW if slow else _ENDED, span.id, marshalled)
    if span.outer_labels is not None:
        post(_COUNTED, system.time.monotonic_ns(), marshalled + span.outer_labels)
    spans.under_way.pop(span.id, None)


def label_spans(*, settle: bool) -> None:
    """Give the store what it lacks of the spans that are under way."""
    held: list[object] = []  # a request may end while we look at it
    for number in fetch_numbers(lib.sp_list_unlabelled, settle):
        span = spans.under_way.get(number)
        if span is None:  # it ended long ago, and left a task behind
            post(_ENDED, number, b"")
            continue
        held.append(span.source)
        if marshalled := span.marshalled_labels():
            post(lib.SP_REQUEST_ROUTED, number, marshalled)
    let_go(held)
