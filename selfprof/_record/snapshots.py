"""Takes the two parts of a dump: the threads from the core, and the tasks from Python.

Both are bytes, so that a worker can hand them to another process.
"""

import marshal
from itertools import islice
from typing import Any

from selfprof._formats.spool import layout
from selfprof._native._core import lib
from selfprof._record import blind_spots, chains, loops, spans
from selfprof._record.buffers import fetch
from selfprof._record.guest import let_go
from selfprof._record.subscriptions import program_name
from selfprof._support.pacing import breathe
from selfprof._support.system import os, time
from selfprof._support.text import MAX_LABEL_VALUE_BYTES, valid_text

_COLUMNS = (b"tid", b"state", b"source", b"gil", b"request", b"time")  # as in sp_thread_value
_MAX_LISTED = 10_000  # of tasks, and again of requests
_MARSHAL_VERSION = 2  # which every Python can read


def preamble() -> bytes:
    process = layout.PROCESS.pack((os.getpid(), 0), [program_name().encode(), b"dump", b"cpu"])
    return process + b"".join(layout.VALUE_TYPE.pack((), [it, b""]) for it in _COLUMNS)


def take_threads() -> bytes:
    """A segment of a spool, with a row for each thread. Empty unless the sampler is running."""
    entries = preamble()
    return fetch(lib.sp_take_snapshot, entries, len(entries))


def take_tasks() -> bytes:
    """Marshalled: the monotonic time, the requests' labels by their ids, the tasks and notices.

    A task is its name, its loop's thread, the value of `labels.current` in it, and its frames from
    the root on. One that is running has no frames.
    """
    now_ns, notices = time.monotonic_ns(), list(blind_spots.of_dump())
    held: list[object] = []  # a request or a task may end while we look at it
    try:
        requests, under_way = {}, spans.under_way.copy()
        for number, span in islice(under_way.items(), _MAX_LISTED):
            breathe()
            held.append(span.source)
            requests[number] = span.marshalled_labels()
        listed = loops.TaskList(held)
        found = list(listed.unfinished(listed.entries))
        tasks = [_describe(task, tid, held) for task, tid in found[:_MAX_LISTED]]
        for what, count in ("requests", len(under_way)), ("tasks", len(found)):
            if count > _MAX_LISTED:
                notices.append(f"only {_MAX_LISTED:,} of {count:,} {what} are shown")
    finally:
        let_go(held)
    return marshal.dumps((now_ns, requests, tasks, notices), _MARSHAL_VERSION)


def _describe(task: Any, tid: int, held: list[object]) -> tuple[object, ...]:
    breathe()
    chain = chains.of_task(task, None, held)
    name = valid_text(task.get_name(), MAX_LABEL_VALUE_BYTES)
    return name, tid, loops.labels_of(task, held), chain and marshal.loads(chain.frames)[::-1]
