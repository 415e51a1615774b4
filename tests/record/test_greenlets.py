"""A greenlet that runs for a coroutine keeps that coroutine's callers."""

import pytest
from support import chance_error, names, package, run_program, seconds_in

import selfprof

PROGRAM = """
import asyncio, greenlet

async def spawn(function):  # as SQLAlchemy's greenlet_spawn
    child = greenlet.greenlet(function)
    awaited = child.switch()
    while not child.dead:
        awaited = child.switch(await awaited)

def query():
    for _ in range(10):
        burn(0.02)
        greenlet.getcurrent().parent.switch(asyncio.sleep(0))

def other_query():
    query()

async def view():
    await spawn(query)

async def other_view():
    await spawn(other_query)

async def main():
    await asyncio.gather(view(), other_view())

def through_c(depth, function):
    return next(map(through_c, [depth - 1], [function])) if depth else function()

def stepped():
    burn(0.001)
    greenlet.getcurrent().parent.switch(asyncio.sleep(0))
    burn(0.2)

def driven_from_deeper():
    coroutine = spawn(stepped)
    coroutine.send(None)
    through_c(5, lambda: next(coroutine.__await__(), None))

def independent():
    burn(0.2)

with selfprof.profile("out.pb.gz", hz=1000, native=sys.argv[1] == "True"):
    asyncio.run(main())
    driven_from_deeper()
    greenlet.greenlet(independent).switch()
"""


@pytest.mark.parametrize("native", [True, False])
def test_each_greenlet_is_under_the_coroutine_that_switched_to_it(tmp_path, native):
    package("greenlet")
    run_program(tmp_path, PROGRAM, native)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for name in ("view", "other_view", "through_c", "independent"):
        seconds = seconds_in(profile, f"__main__.{name}")
        assert seconds == pytest.approx(0.2, abs=chance_error(0.2, 250))
    paths = {
        " ".join(it.removeprefix("__main__.") for it in names(sample) if it.startswith("__main__."))
        for sample in profile.samples()
        if "__main__.burn" in names(sample)
    }
    deeper = "<module> driven_from_deeper" + " through_c" * 6
    assert {it for it in paths if "stepped" not in it} == {
        "<module> view spawn query burn",
        "<module> other_view spawn other_query query burn",
        "independent burn",
    }
    assert any(it.startswith(deeper) and it.endswith("spawn stepped burn") for it in paths)
