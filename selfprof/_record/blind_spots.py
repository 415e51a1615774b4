"""The notices that say what a wall profile or a dump of this process cannot show."""

import sys
from collections.abc import Iterator

from selfprof._record.support import FREE_THREADED
from selfprof._record.waiters import can_follow_greenlets, greenlet_in_use

# Each key is a module whose presence shows that the program may use that scheduler.
_UNSEEN_TASKS = {
    "trio": "Trio tasks",
    "curio": "Curio tasks",
    "twisted.internet.reactor": "Twisted's Deferreds",
}
_GREEN_HUBS = {"gevent.hub": "gevent", "eventlet.hubs.hub": "eventlet"}


def of_wall_time() -> Iterator[str]:
    if FREE_THREADED and "asyncio" in sys.modules:
        yield "on free-threaded Python, the waits of asyncio tasks show only as their event loop's"
    for tasks in _loaded(_UNSEEN_TASKS):
        yield f"the waits of {tasks}, if there are any, show only as their event loop's"
    if greenlet_in_use():
        owner = "".join(f"{name}'s " for name in _loaded(_GREEN_HUBS)[:1])
        seen = ", except those in which the middleware began a request"
        which = seen if can_follow_greenlets() else ""
        yield f"the waits of {owner}suspended greenlets cannot be seen{which}"
    if FREE_THREADED:  # the interpreter does not record which thread is collecting
        yield "on free-threaded Python, pauses for garbage collection are not counted"


def of_dump() -> Iterator[str]:
    if FREE_THREADED and "asyncio" in sys.modules:
        yield "on free-threaded Python, tasks show only in a dump that their loop's thread takes"
    for tasks in _loaded(_UNSEEN_TASKS):
        yield f"{tasks} that are suspended are not shown"
    if _loaded(_GREEN_HUBS):
        yield "greenlets that are suspended are not shown"


def _loaded(names_by_module: dict[str, str]) -> list[str]:
    return [name for module, name in names_by_module.items() if module in sys.modules]
