"""Makes a Dump of a process's threads, which the core reads, and its tasks, which Python reads."""

import marshal
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from selfprof._formats.spool.decoder import decode_totals
from selfprof._model import label_keys
from selfprof._model.dump import Activity, Dump
from selfprof._model.profile import Frame
from selfprof._model.recording import Code, PythonFrame
from selfprof._native._core import lib
from selfprof._record import labels, sampler, snapshots
from selfprof._support.errors import Error
from selfprof._support.options import Options, resolve
from selfprof._support.pacing import breathe
from selfprof._symbols.python import python_location
from selfprof._symbols.symbolizer import Symbolizer

_STATES = ("running", "waiting for a processor", "waiting for the GIL", "blocked")
_NO_PYTHON = (
    "Python did not answer, as when the GIL is stuck: asyncio tasks, the requests that are on no "
    "thread and the routes of some requests are not known"
)


class Snapshot:
    """The threads of a process, before their frames have names."""

    def __init__(self, segment: bytes) -> None:
        self.recording = decode_totals(segment)
        self.time_ns = self.recording.rows[0].values[lib.SP_THREAD_TIME]  # monotonic

    def is_followed_by(self, tasks: bytes) -> bool:
        return bool(marshal.loads(tasks)[0] >= self.time_ns)


def dump_this_process() -> Dump:
    options = resolve({})
    snapshot = Snapshot(snapshots.take_threads() or _take_while_sampling(options))
    return assemble(snapshot, snapshots.take_tasks(), Symbolizer(options))


def _take_while_sampling(options: Options) -> bytes:
    """Start the sampler for a moment: only a sample shows a running thread's native frames."""
    client, current = sampler.Client(), sampler.current()
    client.options = Options(signal=options.signal, native=options.native)
    try:
        try:
            current.subscribe(client)
        except Error:  # another profiler may have the signal
            client.options = client.options._replace(signal="SIGURG")
            current.subscribe(client)
        return snapshots.take_threads()
    finally:
        with suppress(Error):
            current.unsubscribe(client)


def assemble(snapshot: Snapshot, tasks: bytes | None, symbolizer: Symbolizer) -> Dump:
    """`tasks` is None if Python did not give them."""
    data, window = symbolizer.symbolize(snapshot.recording), snapshot.recording.window
    now_ns, under_way, found, notices = (
        marshal.loads(tasks) if tasks else (0, None, [], [_NO_PYTHON])
    )
    requests, activities, has_gil = _Requests(under_way), [], True
    for sample in data.samples:
        tid, state, source, gil, request, time_ns = sample.values
        has_gil = gil != lib.SP_NO_GIL
        frames = tuple(frame for it in sample.stack for frame in data.locations[it].frames)
        own = dict(sample.labels)
        activity = Activity(
            "thread",
            str(own.pop(label_keys.THREAD, "")),
            tid,
            "not read" if source == lib.SP_NO_STACK else _STATES[state],
            frames,
            tuple(own.items()),
            holds_gil=gil == lib.SP_HOLDS_GIL,
            held_gil=gil == lib.SP_HELD_GIL,
            lacks_native_frames=source == lib.SP_PYTHON_STACK,
        )
        if source == lib.SP_NO_STACK:
            activity = activity._replace(frames=())
        elif source == lib.SP_ASKING_THREAD:
            activity = activity._replace(state="taking this dump", frames=_without_ours(frames))
        activities.append(requests.add_to(activity, request, time_ns))
    activities += [requests.add_to(*_task(*it), now_ns) for it in found]
    activities += requests.others(snapshot.time_ns)
    notices = (*notices, *data.notices)
    return Dump(window.pid, window.command, window.start_ns, activities, has_gil, notices)


def _without_ours(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    while frames and frames[0].name.startswith("selfprof."):
        frames = frames[1:]
    return frames


def _task(name: str, tid: int, value: bytes, chain: list[Any] | None) -> tuple[Activity, int]:
    """Returns the task's activity and the id of its request."""
    breathe()
    raw = (PythonFrame(Code(*code), line) for *code, line in reversed(chain or ()))
    frames = tuple(python_location(it).frames[0] for it in raw)
    own = tuple(labels.decode(labels.blocks_of(value)).items())
    activity = Activity("task", name, tid, "running" if chain is None else "suspended", frames, own)
    return activity, int.from_bytes(value[: labels.SPAN_BYTES])


class _Requests:
    """Gives activities the labels and ages of their requests.

    A request's id is the monotonic time of its start. `under_way` is None if Python did not answer.
    """

    def __init__(self, under_way: dict[int, bytes] | None) -> None:
        self._under_way = under_way
        self._seen: set[int] = set()

    def add_to(self, activity: Activity, number: int, now_ns: int) -> Activity:
        if not number:
            return activity
        self._seen.add(number)
        known = labels.decode((self._under_way or {}).get(number, b""))
        return activity._replace(
            labels=tuple((known | dict(activity.labels)).items()),
            request=number,
            age_ns=max(now_ns - number, 0),
            request_has_ended=self._under_way is not None and number not in self._under_way,
        )

    def others(self, now_ns: int) -> Iterator[Activity]:
        for number in self._under_way or ():
            if number not in self._seen and number < now_ns:
                activity = Activity("request", "", 0, "on no thread or task above", (), ())
                yield self.add_to(activity, number, now_ns)
