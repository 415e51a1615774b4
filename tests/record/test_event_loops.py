"""Stalls, collections and the time of requests, which all read the interpreter's own structures."""

import sys

import pytest
from support import TESTS, names, package, run_program, shared_library

import selfprof
from selfprof._reports import pauses
from selfprof._reports.origins import Origins
from selfprof._reports.style import DEFAULT

needs_gil = pytest.mark.skipif("t" in sys.abiflags, reason="this needs the GIL")


def pauses_in(profile, kind, **labels):
    data = profile.filter(labels=labels)._data
    return pauses.add_up(data, Origins(DEFAULT, data), kind)


def test_a_stall_is_one_callback_however_it_spends_its_time(tmp_path):
    source = """
    import asyncio, contextvars
    def blocking():
        time.sleep(0.15), burn(0.03), time.sleep(0.15)
    async def main():
        for _ in range(2):
            began = time.monotonic()
            with selfprof.labels(part="stall"):
                blocking()
            lengths.append(time.monotonic() - began)
            await asyncio.sleep(0)
        with selfprof.labels(part="thread"):
            await asyncio.to_thread(time.sleep, 0.15)
    lengths = []
    with selfprof.profile("out.pb.gz", mode="wall"), selfprof.profile("out.spool", mode="wall"):
        asyncio.run(main())
    print(json.dumps(lengths))
    """
    lengths = run_program(tmp_path, source)
    for output in "out.pb.gz", "out.spool":
        profile = selfprof.load(tmp_path / output, dwarf=False)
        found = pauses_in(profile, pauses.STALLS, part="stall")
        assert found.number == 2
        assert found.longest_ns / 1e9 == pytest.approx(max(lengths), rel=0.4)
        assert found.total_ns / 1e9 == pytest.approx(sum(lengths), rel=0.4)
        assert found.causes[0].place.frame.name == "__main__.blocking"
        others = profile.filter(labels={"stall": "yes"}).samples()
        assert {it.labels["thread"] for it in others} == {"MainThread"}


@needs_gil
def test_collections_are_told_apart_without_a_callback(tmp_path):
    source = """
    import gc
    gc.disable()
    def timed():
        began = time.thread_time()
        gc.collect()
        return time.thread_time() - began
    heap = [[[]] * 4_000_000]
    while timed() < 0.08:
        heap += [it.copy() for it in heap]
    with selfprof.profile("out.pb.gz", hz=250):
        lengths = [timed(), timed(), timed()]
        assert not gc.callbacks
        burn(0.05)
    print(json.dumps(lengths), flush=True)
    os._exit(0)
    """
    lengths = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    found = pauses_in(profile, pauses.COLLECTIONS)
    assert found.number == 3
    assert found.longest_ns / 1e9 == pytest.approx(max(lengths), rel=0.4)
    assert found.total_ns / 1e9 == pytest.approx(sum(lengths), rel=0.4)
    assert [it.place.frame.name for it in found.causes] == ["__main__.timed"]


@needs_gil
def test_a_requests_time_counts_once_whatever_its_tasks_and_threads(tmp_path):
    source = """
    import asyncio
    from selfprof.contrib.asgi import ProfilerMiddleware
    async def query(seconds=0.8):
        await asyncio.sleep(seconds)
    def work():
        time.sleep(0.8)
    async def gather():
        await asyncio.gather(query(), query(), asyncio.create_task(query()))
    async def wait_for():
        await asyncio.wait_for(asyncio.create_task(query()), 60)
    async def wait():
        await asyncio.wait([asyncio.create_task(query()), asyncio.create_task(gather())])
    async def group():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(query()), tasks.create_task(query())
    async def thread():
        await asyncio.to_thread(work)
    async def background():
        left.append(asyncio.create_task(query(60)))
    async def app(scope, receive, send):
        scope["selfprof.route"] = name = scope["path"]
        began = time.monotonic()
        await globals()[name]()
        truth[name] = time.monotonic() - began
    async def main():
        served = ProfilerMiddleware(app, mode="wall")
        scopes = [{"type": "http", "method": "GET", "path": it} for it in sys.argv[1:]]
        with selfprof.profile("out.pb.gz", mode="wall"):
            await asyncio.gather(*(served(it, None, None) for it in scopes))
    truth, left = {}, []
    asyncio.run(main())
    print(json.dumps(truth))
    """
    joins = "gather", "wait_for", "wait", "group"
    truth = run_program(tmp_path, source, *joins, "thread", "background")
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for name, seconds in truth.items():
        samples = list(profile.filter(labels={"endpoint": f"GET {name}"}).samples())
        assert sum(it.wall_ns for it in samples) / 1e9 == pytest.approx(seconds, abs=0.35), name
        if name in joins:
            path = {f"__main__.{name}", "__main__.query"}
            assert sum(it.wall_ns for it in samples if path <= {*names(it)}) / 1e9 > 0.4, name


@needs_gil
def test_the_greenlet_of_a_request_waits_under_its_own_stack(tmp_path):
    package("gevent")
    source = """
    import gevent
    from selfprof.contrib.wsgi import ProfilerMiddleware
    def sleeping():
        gevent.sleep(0.6)
    def joining():
        gevent.joinall([gevent.spawn(sleeping), gevent.spawn(sleeping)])
    def app(environ, start_response):
        environ["selfprof.route"] = name = environ["PATH_INFO"]
        began = time.monotonic()
        sorted([0], key=lambda _: globals()[name]())  # with C frames in between
        truth[name] = time.monotonic() - began
        return []
    truth, served = {}, ProfilerMiddleware(app, mode="wall")
    with selfprof.profile("out.pb.gz", mode="wall"):
        environs = [{"REQUEST_METHOD": "GET", "PATH_INFO": it} for it in ("sleeping", "joining")]
        gevent.joinall([gevent.spawn(served, it, None) for it in environs], raise_error=True)
    print(json.dumps(truth))
    """
    truth = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for name, seconds in truth.items():
        samples = profile.filter(labels={"endpoint": f"GET {name}"}).samples()
        path = {"[awaiting]", "__main__.app", f"__main__.{name}"}
        found = sum(it.wall_ns for it in samples if path <= {*names(it)}) / 1e9
        assert found == pytest.approx(seconds, rel=0.4)


@needs_gil
def test_thread_states_may_be_deleted_without_the_gil_while_they_are_listed(tmp_path):
    source = """
    import asyncio, contextvars, ctypes
    from selfprof._native._core import lib
    from selfprof._record.guest import thread_values
    variable = contextvars.ContextVar("variable")
    variable.set("value")
    churn = threading.Thread(target=ctypes.CDLL("./states.so").churn, args=[100_000])
    seen = set()
    with selfprof.profile():
        churn.start()
        while churn.is_alive():
            seen.update(value for _, value, _ in thread_values(variable))
            lib.sp_list_event_loops(id(loops := []))
    print(json.dumps([*seen]))
    """
    shared_library(tmp_path / "states.so", TESTS / "record" / "states.c")
    assert run_program(tmp_path, source) == ["value"]
