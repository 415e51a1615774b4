"""The middleware and the task hooks count every request, whatever the output."""

import pytest
from support import package, run_program
from web.serving import TOKEN, gunicorn, running, wait_until

import selfprof

APP = """
from selfprof.contrib.wsgi import ProfilerMiddleware

def view(environ, start_response):
    environ["selfprof.route"] = path = environ["PATH_INFO"]
    if path == "/fails":
        raise KeyError
    return iter([b""]) if path == "/streams" else []

def call(app, path, times=1):
    for _ in range(times):
        try:
            list(app({"REQUEST_METHOD": "GET", "PATH_INFO": path}, None))
        except KeyError:
            pass
"""


@pytest.mark.parametrize(("output", "mode"), [("out/", "cpu"), ("out.spool", "wall")])
def test_counts_are_exact_though_few_requests_have_a_sample(tmp_path, output, mode):
    source = """
app = ProfilerMiddleware(view, output=sys.argv[1], mode=sys.argv[2], labels={"version": 3})
call(app, "/plain", 5000), call(app, "/fails", 7), call(app, "/streams", 11)
with selfprof.labels(tenant="acme"):
    call(app, "/plain", 13)
call(ProfilerMiddleware(app, output=sys.argv[1], mode=sys.argv[2], labels={"version": 3}), "/twice")
"""
    run_program(tmp_path, APP + source, output, mode)
    found = selfprof.load(tmp_path / output, dwarf=False)
    expected = {"GET /plain": 5013, "GET /fails": 7, "GET /streams": 11, "GET /twice": 1}
    assert found.requests == found.filter(labels={"version": 3}).requests == expected
    assert found.filter(labels={"tenant": "acme"}).requests == {"GET /plain": 13}
    assert "[requests]" not in {frame.name for it in found.samples() for frame in it.frames}


def test_a_range_of_time_has_the_requests_that_ended_in_it(tmp_path):
    source = """
app = ProfilerMiddleware(view)
os.mkdir("all")
with selfprof.profile("all/1.spool"):
    call(app, "/a", 3)
with selfprof.profile("all/2.spool"):
    call(app, "/b", 5)
    time.sleep(0.03)  # more than the grain of the counts' times
    between = time.time_ns()
    time.sleep(0.03)
    call(app, "/b", 7)
print(between)
"""
    between_ns, directory = run_program(tmp_path, APP + source), tmp_path / "all"
    whole = selfprof.load(directory, dwarf=False)
    seconds = (between_ns - whole._data.start_ns) / 1e9
    assert selfprof.load(directory, dwarf=False, since=seconds).requests == {"GET /b": 7}
    early = selfprof.load(directory, dwarf=False, until=seconds)
    assert early.requests == {"GET /a": 3, "GET /b": 5}


def test_counts_stay_exact_and_few_under_endless_labels(tmp_path):
    source = """
app = ProfilerMiddleware(view)
with selfprof.profile() as run:
    for number in range(9000):
        with selfprof.labels(a=number % 997, b=number % 991, trace_id=str(number)):
            call(app, f"/{number % 3}")
        if number % 1000 == 0:
            selfprof.stats()  # empties the ring
found = run.profile
print(json.dumps([found.requests, len(found._data.requests), found.notices]))
"""
    counts, rows, notices = run_program(tmp_path, APP + source)
    assert counts == {"GET /0": 3000, "GET /1": 3000, "GET /2": 3000}
    assert rows == 4096 + 3
    assert any("the label a had too many values" in it for it in notices)


def test_the_route_and_the_files_count_the_requests_of_all_workers(tmp_path):
    with running(tmp_path, gunicorn("flask_app:app"), token=TOKEN, output="out/") as server:
        server.visit(["/ping"] * 60)
        # A worker ends its request after it has answered, so the last may be a moment late.
        wait_until(lambda: server.profile().requests.get("GET /ping") == 60)
        server.stop()
    assert selfprof.load(tmp_path / "out").requests["GET /ping"] == 60


def test_celery_tasks_are_counted(tmp_path):
    package("celery")
    source = """
    import celery, selfprof.contrib.celery
    selfprof.contrib.celery.install(output="out.pb.gz")
    @celery.Celery().task(name="divide")
    def task(number):
        return 1 / number
    for number in range(4):
        task.apply((number,))
    """
    run_program(tmp_path, source)
    assert selfprof.load(tmp_path / "out.pb.gz").requests == {"divide": 4}
