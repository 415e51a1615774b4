"""A Dump: what each thread and task of one process is doing at one moment."""

from typing import Literal, NamedTuple

from selfprof._model.profile import Frame
from selfprof._support.text import Labels


class Activity(NamedTuple):
    """A thread, an asyncio task, or a request that is on neither."""

    kind: Literal["thread", "task", "request"]
    name: str
    tid: int  # in the kernel; of a task, that of its loop's thread; 0 if unknown
    state: str
    frames: tuple[Frame, ...]  # leaf first
    labels: Labels  # with its request's, if those are known
    request: int = 0  # the id
    age_ns: int | None = None  # of that request
    request_has_ended: bool = False
    holds_gil: bool = False
    held_gil: bool = False  # when the dump began, and has let go of it since
    lacks_native_frames: bool = False


class Dump(NamedTuple):
    pid: int
    command: str
    time_ns: int  # Unix time
    activities: list[Activity]
    has_gil: bool
    notices: tuple[str, ...]
