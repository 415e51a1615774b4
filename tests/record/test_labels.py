"""Labels as the signal handler sees them. A function's name says which label it must have."""

import asyncio
import textwrap

import pytest
from support import names, run_program

import selfprof
from selfprof._record import labels

FUNCTIONS = """
def as_a(): burn(0.01)
def as_b(): burn(0.01)
def as_None(): burn(0.01)
WORK = {"a": as_a, "b": as_b}
"""
PROGRAMS = {
    "tasks": """
        import asyncio
        async def main():
            await asyncio.gather(*(selfprof.labels(who=who)(job)(who) for who in WORK), idle())
        async def job(who):
            for _ in range(6):
                WORK[who]()
                await asyncio.to_thread(WORK[who])
                await asyncio.create_task(child(who))
        async def child(who):
            WORK[who]()
        async def idle():
            for _ in range(15):
                as_None()
                await asyncio.sleep(0)
        def run():
            asyncio.run(main())
        """,
    "pool": """
        from concurrent.futures import ThreadPoolExecutor
        def run():
            with ThreadPoolExecutor(2) as pool:
                for who in "ab" * 12:
                    with selfprof.labels(who=who):  # the pool's threads start in here
                        pool.submit(as_None)
                        pool.submit(selfprof.labels(who=who)(WORK[who])).result()
        """,
    "greenlets": """
        import gevent
        def job(who):
            with selfprof.labels(who=who):
                for _ in range(15):
                    WORK[who]()
                    gevent.spawn(as_None).join()
        def run():
            gevent.joinall([gevent.spawn(job, who) for who in WORK], raise_error=True)
        """,
    "generators": """
        @selfprof.labels(who="a")
        def steps():
            for _ in range(15):
                with selfprof.labels(who="b", more=1):
                    as_b()
                yield as_a()
        def run():
            for _ in steps():
                as_None()
        """,
    "many-variables": """
        from contextvars import ContextVar
        def run():
            for count in range(15):
                for number in range(count * 20):
                    ContextVar(str(number)).set(number)
                for who in WORK:
                    with selfprof.labels(who=who):
                        WORK[who]()
                as_None()
        """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_sample_has_the_label_of_other_work(tmp_path, name):
    ending = "with selfprof.profile('out.pb.gz', hz=250):\n    run()"
    run_program(tmp_path, FUNCTIONS + textwrap.dedent(PROGRAMS[name]) + ending)
    found = {
        (function.removeprefix("__main__.as_"), str(sample.labels.get("who")))
        for sample in selfprof.load(tmp_path / "out.pb.gz").samples()
        for function in names(sample)
        if function.startswith("__main__.as_")
    }
    assert found == {("a", "a"), ("b", "b"), ("None", "None")}


def now():
    return labels.decode(labels.current.get()[labels.SPAN_BYTES :])


def test_blocks_nest_and_restore_after_an_error():
    block = selfprof.labels(a="outer", n=1)
    with block:
        with pytest.raises(KeyError), selfprof.labels(a="inner", b=None), block:
            assert now() == {"a": "outer", "b": "None", "n": 1}
            raise KeyError
        assert now() == {"a": "outer", "n": 1}
    assert labels.current.get() == labels.NO_LABELS


def test_values_and_depth_are_bounded():
    with pytest.raises(selfprof.OptionError, match="at most 16"):
        selfprof.labels(**{f"k{number}": 1 for number in range(17)})
    with selfprof.labels(long="é" * 10**6, huge=1 << 70, broken="\udc80"):
        assert now() == {"long": "é" * 100, "huge": str(1 << 70), "broken": "\\udc80"}

    def descend(depth):
        with selfprof.labels(depth=depth, filler="x" * 100):
            assert len(labels.current.get()) <= 4608
            if depth < 150:
                descend(depth + 1)
            assert now()["depth"] == depth

    descend(0)
    assert now() == {}


def test_the_widest_labels_still_fit_what_the_handler_copies():
    def widest(letter):
        return selfprof.labels(**{f"{number:{letter}>64}": letter * 200 for number in range(16)})

    with widest("a"), widest("b"):
        found = now()
        assert found.pop("[other]") and set(found.values()) == {"b" * 200}
        assert len(labels.current.get() + labels.encode_trace("0" * 32, "0" * 16)) <= 4608


def test_blocks_may_be_left_out_of_order():
    first, second = selfprof.labels(a=1), selfprof.labels(b=2)
    first.__enter__()
    second.__enter__()
    first.__exit__()
    assert now() == {"b": 2}
    second.__exit__()
    second.__exit__()  # as when a generator is finished in another task
    assert labels.current.get() == labels.NO_LABELS


def test_a_decorated_async_generator_labels_only_its_own_steps():
    @selfprof.labels(a=1)
    async def steps():
        """Its text."""
        yield now()
        yield now()

    async def consume():
        return [(inside, now()) async for inside in steps()]

    assert asyncio.run(consume()) == [({"a": 1}, {})] * 2
    assert steps.__doc__ == "Its text."
