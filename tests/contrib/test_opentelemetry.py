"""The span processor, with the real SDK."""

import textwrap

import pytest
from support import chance_error, package, run_program, seconds_in

import selfprof

TRACING = """
import asyncio, collections
from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from selfprof.contrib.opentelemetry import SpanProcessor

provider = TracerProvider()
provider.add_span_processor(SpanProcessor(roots_only="roots" in sys.argv))
tracer, spans = provider.get_tracer("test"), {}

def start(name):
    spans[name] = tracer.start_span(name)
    return spans[name]

def inside(name):
    return trace.use_span(start(name), end_on_exit=True)

def ids(span):
    its = span.get_span_context()
    return f"{its.trace_id:032x}", f"{its.span_id:016x}"

def probe(place):
    with selfprof.labels(place=place):
        burn(0.03)
        while not any(it.labels.get("place") == place for it in selfprof.snapshot().samples()):
            burn(0.03)

def report():
    # The names of the spans that each place's samples have.
    known = {(None, None): None, **{ids(it): name for name, it in spans.items()}}
    found = collections.defaultdict(set)
    for it in selfprof.stop().samples():
        if "place" in it.labels:
            its = it.labels.get("trace_id"), it.labels.get("span_id")
            found[it.labels["place"]].add(known[its])
    print(json.dumps({place: list(names) for place, names in found.items()}))

selfprof.start(hz=250)
"""


@pytest.fixture
def program(tmp_path):
    package("opentelemetry.sdk")
    return lambda source, *words: run_program(tmp_path, TRACING + textwrap.dedent(source), *words)


def test_samples_have_the_current_span_wherever_spans_start_and_end(program):
    found = program("""
    def in_thread(work):
        thread = threading.Thread(target=work)
        thread.start(), thread.join()

    with inside("outer"):
        with inside("inner"):
            probe("inner")
        first, second = start("first"), start("second")
        probe("only started")
        with trace.use_span(second):
            first.end()
            probe("another has ended")
        def take_over():
            probe("new thread")
            with trace.use_span(second, end_on_exit=True):
                probe("handed over")
            probe("thread afterwards")
        in_thread(take_over)
        probe("ended elsewhere")
    with selfprof.labels(crossed=1):
        token = context.attach(trace.set_span_in_context(start("crossing")))
    probe("block has ended")
    context.detach(token)

    async def task(name):
        with inside(name):
            for _ in range(2):
                await asyncio.sleep(0)
                probe(name)
            await asyncio.to_thread(probe, name + " in a thread")
    async def main():
        await asyncio.gather(task("a"), task("b"))
        probe("afterwards")
    asyncio.run(main())
    assert all(it.attributes["pyroscope.profile.id"] == ids(it)[1] for it in spans.values())
    report()
    """)
    assert found == {
        "inner": ["inner"],
        "only started": ["outer"],
        "another has ended": ["second"],
        "new thread": [None],
        "handed over": ["second"],
        "thread afterwards": [None],
        "ended elsewhere": ["outer"],
        "block has ended": ["crossing"],
        **{"a": ["a"], "b": ["b"], "a in a thread": ["a"], "b in a thread": ["b"]},
        "afterwards": [None],
    }


def test_roots_only_gives_descendants_the_id_of_their_local_root(program):
    source = """
    remote = trace.NonRecordingSpan(trace.SpanContext(7, 8, True, trace.TraceFlags(1)))
    with trace.use_span(remote), inside("root"), inside("child"), inside("grandchild"):
        probe("deep")
    assert [name for name, it in spans.items() if it.attributes] == ["root"]
    report()
    """
    assert program(source, "roots") == {"deep": ["root"]}


def test_spans_need_not_nest_with_requests_or_with_labels_that_were_squeezed(program):
    found = program("""
    from contextlib import ExitStack
    from selfprof._web.request import Request

    # The order in which Celery calls two pairs of signal handlers.
    token = context.attach(trace.set_span_in_context(start("task")))
    request = Request(None, "name", str, lambda _: None)
    probe("inside")
    context.detach(token)
    request.leave()
    probe("after the task")
    with ExitStack() as blocks:
        with inside("crowded"):
            for number in range(30):
                blocks.enter_context(selfprof.labels(**{f"{number:064}": "x" * 200}))
            probe("squeezed")
    probe("after the blocks")
    report()
    """)
    assert found == {
        "inside": ["task"],
        "after the task": [None],
        "squeezed": ["crowded"],
        "after the blocks": [None],
    }


def test_an_instrumented_fastapi_has_its_traces_in_the_profile_of_a_slow_request(program, tmp_path):
    package("opentelemetry.instrumentation.fastapi")
    trace_id, seconds = program("""
    from fastapi import FastAPI
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from selfprof.contrib.asgi import ProfilerMiddleware

    app, seen = FastAPI(), []
    app.add_middleware(ProfilerMiddleware, slow_requests=0.1, hz=250)
    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)

    @app.get("/work")
    def work():
        began = time.thread_time()
        burn(0.3)
        seen.extend([ids(trace.get_current_span())[0], time.thread_time() - began])

    async def nothing(*_):
        return {"type": "http.request"}

    parent = (b"traceparent", b"00-" + b"ab" * 16 + b"-" + b"cd" * 8 + b"-01")
    scope = {"type": "http", "method": "GET", "path": "/work", "query_string": b""}
    asyncio.run(app({**scope, "headers": [parent]}, nothing, nothing))
    assert selfprof.stop().requests == {"GET /work": 1}
    print(json.dumps(seen))
    """)
    wanted = {"trace_id": "ab" * 16, "endpoint": "GET /work"}
    found = selfprof.load(tmp_path / "selfprof-slow", labels=wanted)
    assert trace_id == "ab" * 16
    assert seconds_in(found, "__main__.burn") == pytest.approx(
        seconds, abs=chance_error(seconds, 250)
    )
