"""Gives the core's samples their labels."""

import os
from collections.abc import Iterable
from functools import lru_cache

from selfprof._model import label_keys
from selfprof._model.recording import PythonFrame, RawFrame, RawSample, unpack_stack
from selfprof._record import labels, spans, threads
from selfprof._record.decode import Row
from selfprof._record.labels import SPAN_BYTES
from selfprof._support.pacing import breathe
from selfprof._support.text import MAX_LABEL_VALUE_BYTES, Labels, valid_text

_STATES = ("running", "runnable", "gil", "blocked")
RUNNING, BLOCKED = _STATES.index("running"), _STATES.index("blocked")

# A thread waits for work if this is its innermost function outside the plumbing.
_PLUMBING = ("threading", "selectors", "multiprocessing.connection", "multiprocessing.synchronize")
_WAITS_FOR_WORK = {
    ("concurrent.futures.thread", "_worker"),
    ("concurrent.futures.process", "_ExecutorManagerThread.wait_result_broken_or_wakeup"),
    ("multiprocessing.pool", "worker"),
    ("multiprocessing.pool", "Pool._handle_tasks"),
    ("multiprocessing.pool", "Pool._handle_results"),
    ("multiprocessing.pool", "Pool._wait_for_updates"),
    ("multiprocessing.queues", "Queue._feed"),
    ("queue", "Queue.get"),
    ("gevent._threading", "_Condition.wait"),
    ("gevent._threading", "acquire_with_timeout"),
}

_new = tuple.__new__


@lru_cache(1024)
def _shared(pairs: Labels) -> Labels:
    """One object for equal labels, which then compare at once."""
    return pairs


class Labeller:
    """For one batch: threads can be renamed, and spans learn their labels late."""

    def __init__(self, frames: list[RawFrame]) -> None:
        self._frames = frames
        self._pid = os.getpid()
        self._names: dict[int, str] = {}
        self._known: dict[tuple[Labels, bytes, int, int, int, int, bool], Labels] = {}

    def samples(self, rows: Iterable[Row], heap: bytes, unix_offset_ns: int) -> list[RawSample]:
        samples = []
        for row in rows:
            breathe()
            time_ns, weight, wall_ns, tid, count, state, start, middle, end, holder, its_tid = row
            stack, value = heap[start:middle], heap[middle:end]
            parked = state == BLOCKED and tid != self._pid and self._is_parked(stack, value)
            pairs, span = self.label(value, tid, state, holder, its_tid, parked)
            time_ns += unix_offset_ns
            samples.append(_new(RawSample, (stack, pairs, count, weight, wall_ns, time_ns, span)))
        return samples

    def label(
        self,
        value: bytes,
        tid: int,
        state: int,
        holder: int = 0,
        holder_tid: int = 0,
        parked: bool = False,
    ) -> tuple[Labels, int]:
        """The labels and the span of a sample whose context variable held `value`."""
        span = int.from_bytes(value[:SPAN_BYTES]) if value else 0
        of_span = spans.labels_of(span) if span else ()
        key = (of_span, value[SPAN_BYTES:], tid, state, holder, holder_tid, parked)
        return self._known.get(key) or self._known.setdefault(key, self._combine(*key)), span

    def _combine(
        self,
        of_span: Labels,
        blocks: bytes,
        tid: int,
        state: int,
        holder: int,
        holder_tid: int,
        parked: bool,
    ) -> Labels:
        pairs: dict[str, str | int] = {label_keys.PID: self._pid}
        if tid:
            pairs[label_keys.THREAD] = self._name(tid)
        pairs.update(of_span)
        if blocks:
            pairs.update(labels.decode(blocks))
        if state != RUNNING:  # only subscribers in wall mode label the running ones
            pairs[label_keys.STATE] = _STATES[state]
        if parked:
            pairs[label_keys.PARKED] = "yes"
        if holder_tid:
            pairs[label_keys.GIL_HOLDER_THREAD] = self._name(holder_tid)
        if isinstance(frame := self._frames[holder], PythonFrame):
            name = f"{frame.code.module}.{frame.code.qualname}"
            pairs[label_keys.GIL_HOLDER] = valid_text(name, MAX_LABEL_VALUE_BYTES)
        return _shared(tuple(sorted(pairs.items())))

    def _name(self, tid: int) -> str:
        return self._names.get(tid) or self._names.setdefault(tid, threads.name_of(tid))

    def _is_parked(self, stack: bytes, value: bytes) -> bool:
        if value and value != labels.NO_LABELS:
            return False
        has_python = False
        for frame in map(self._frames.__getitem__, unpack_stack(stack)):
            if isinstance(frame, PythonFrame):
                has_python = True
                if frame.code.module not in _PLUMBING:
                    return frame.code[:2] in _WAITS_FOR_WORK
        return not has_python and len(stack) > 0  # a native pool, such as OpenMP's
