"""Reads the stack of a suspended task or greenlet, and finds what it waits for.

All of it needs the GIL. The host may let go of an object while we look at it, and its finalizer
must not run on our thread. So every object of the host that is touched goes into the list `held`,
which the caller hands to `guest.let_go`.
"""

import gc
import marshal
from enum import IntEnum
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, NamedTuple

from selfprof._support.text import valid_text

MAX_DEPTH = 200

_LINKS = (("cr_frame", "cr_await"), ("gi_frame", "gi_yieldfrom"), ("ag_frame", "ag_await"))
_LINKS_OF: dict[type, tuple[str, str]] = dict(
    zip((CoroutineType, GeneratorType, AsyncGeneratorType), _LINKS, strict=True)
)
_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")
_JOINS = ("wait_for", "_wait", "TaskGroup.__aexit__", "TaskGroup._aexit")
_MAILBOXES = ("anyio.streams.memory", "asyncio.queues")
_HANDOVER = "SyncToAsync.__call__"  # whose thread may hand the work back to another task
_LISTENERS = ("listen_for_disconnect", "receive_or_disconnect.<locals>.wrap")
_LEAF_FRAMES = 3  # in which a mailbox is looked for

_Frame = tuple[str, str, str, int, int]  # module, name, file, first line and line


class Rank(IntEnum):
    """Of a request's waits, those with the lowest rank are what it is waiting for."""

    WORK = 0
    MESSAGE = 1  # which another of its tasks is likely to send
    DISCONNECT = 2  # it lasts as long as the request, whatever that does


class Chain(NamedTuple):
    frames: bytes  # marshalled, leaf first, so that a caller's can be appended
    depth: int
    rank: Rank = Rank.WORK
    joins: frozenset[int] = frozenset()  # the ids of the tasks and futures whose end it awaits


def of_task(task: Any, waiter: object, held: list[object]) -> Chain | None:
    """Follow the task's awaits, or return None if it is running. `waiter` is its future."""
    awaited = innermost = task.get_coro()
    held.append(awaited)
    if getattr(awaited, "cr_running", False):
        return None
    frames = []
    for _ in range(MAX_DEPTH):
        links = _LINKS_OF.get(type(awaited)) or _links_of(type(awaited))
        if links and (frame := getattr(awaited, links[0])) is not None:
            held.append(frame)
            frames.append(_describe(frame))
            innermost, awaited = awaited, getattr(awaited, links[1])
        elif type(awaited).__name__ in _WRAPPERS:  # they have no attribute to follow
            awaited = gc.get_referents(awaited)[0]
        else:
            break
        held.append(awaited)
    if not frames:
        return None
    frames.reverse()
    joins = _joined_by(innermost, held) if frames[0][1] in _JOINS else _parts_of(waiter, held)
    return Chain(_marshalled(frames), len(frames), _rank(frames), frozenset(map(id, joins)))


def of_greenlet(greenlet: Any, held: list[object]) -> Chain | None:
    """Follow the greenlet's frames, or return None if it is running."""
    frames: list[_Frame] = []
    frame = greenlet.gr_frame
    while frame is not None and len(frames) < MAX_DEPTH:
        held.append(frame)
        frames.append(_describe(frame))
        frame = frame.f_back
    held.append(frame)
    return Chain(_marshalled(frames), len(frames)) if frames else None


def waits_for_loop(frame: FrameType | None, held: list[object]) -> bool:
    """Whether a thread only waits for another's event loop. store/callbacks.c has the same test."""
    while frame is not None:
        held.append(frame)
        if (module := _describe(frame)[0]) not in ("threading", "queue"):
            return module == "asgiref.current_thread_executor"
        frame = frame.f_back
    return False


def _links_of(kind: type) -> tuple[str, str] | None:
    """Find the attributes to follow. The type is asked, since the object could run its own code."""
    return next((it for it in _LINKS if hasattr(kind, it[0])), None)


def _describe(frame: FrameType) -> _Frame:
    code, module = frame.f_code, frame.f_globals.get("__name__")
    module = module if type(module) is str else ""
    return module, code.co_qualname, code.co_filename, code.co_firstlineno, frame.f_lineno or 0


def _marshalled(frames: list[_Frame]) -> bytes:
    marshalled = marshal.dumps(tuple(frames), 2)
    if b"\xed" not in marshalled:  # with which every surrogate begins
        return marshalled
    return marshal.dumps(tuple([(*map(valid_text, it[:3]), *it[3:]) for it in frames]), 2)


def _rank(frames: list[_Frame]) -> Rank:
    if any(it[1].endswith(_LISTENERS) for it in frames):
        return Rank.DISCONNECT
    is_mailbox = any(it[0] in _MAILBOXES for it in frames[:_LEAF_FRAMES])
    return Rank.MESSAGE if is_mailbox or frames[0][1] == _HANDOVER else Rank.WORK


def _parts_of(waiter: Any, held: list[object]) -> list[object]:
    """Returns the futures that `waiter` gathers, or else `waiter` itself."""
    is_gathering = type(waiter).__name__ == "_GatheringFuture"
    parts = [*getattr(waiter, "_children", ())] if is_gathering else [waiter]
    held += parts
    return parts


def _joined_by(coroutine: object, held: list[object]) -> list[object]:
    """Find the tasks that one of `_JOINS` waits for, among its local variables.

    Reading `f_locals` would leave a copy of the variables on the frame.
    """
    found = gc.get_referents(coroutine)
    held += found
    parts: list[object] = []
    for it in found:
        tasks = getattr(it, "_tasks", None) if type(it).__name__ == "TaskGroup" else it
        parts += [*tasks] if type(tasks) is set else _parts_of(it, held)
    held += parts
    return parts
