"""How the text of a dump folds a stack."""

from reports.profiles import frame

from selfprof._model.dump import Activity, Dump
from selfprof._model.profile import Frame
from selfprof._reports.dump import render

LOCK = [
    Frame("futex", "native", library="/lib/libc.so.6"),
    Frame("sem_wait", "native", library="/lib/libc.so.6"),
    Frame("lock.acquire", "native", library="/usr/bin/python3.12"),
]
CALLED = [f"lib.called{it}" for it in range(4)]
FRAMEWORK = [f"lib.caller{it}" for it in range(12)]


def shown(*frames):
    thread = Activity("thread", "one", 1, "blocked", tuple(map(frame, frames)), ())
    lines = render(Dump(1, "app", 0, [thread], False, ())).splitlines()
    return [it.split("  ")[2] for it in lines if it.startswith("    ")]


def test_what_surrounds_the_users_line_is_folded_and_the_libraries_that_it_calls_are_not():
    assert shown(*LOCK, "extension", *CALLED, "app.view", *FRAMEWORK) == [
        "... 2 C frames, down to futex",
        "lock.acquire",
        "extension",
        *CALLED,
        "app.view",
        "lib.caller0",
        "... 11 frames of lib",
    ]


def test_a_stack_without_the_users_code_is_whole():
    assert shown(*LOCK, *FRAMEWORK) == [*(it.name for it in LOCK), *FRAMEWORK]
