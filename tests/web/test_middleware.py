"""Routes, bodies, errors and failures to start, with each framework called directly."""

import sys
import textwrap

import pytest
from support import PRELUDE, ROOT, run_program, run_python
from web.serving import TOKEN, running, seconds_by

import selfprof

CALLS = """
import asyncio, collections, io
from selfprof._record import labels as _labels, spans
from selfprof._web.request import Request as Span
from selfprof.contrib import asgi, wsgi

def environ_for(path, method="GET", **more):
    return {
        "REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": "key=PRIVATE",
        "SERVER_NAME": "127.0.0.1", "SERVER_PORT": "80", "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.url_scheme": "http", "wsgi.input": io.BytesIO(), "wsgi.errors": io.StringIO(), **more,
    }

def call(app, path, method="GET", **more):
    statuses = []
    body = app(environ_for(path, method, **more), lambda status, *_: statuses.append(status))
    try:
        list(body)
    finally:
        getattr(body, "close", str)()
    return int(statuses[0][:3])

async def call_async(app, path, method="GET", root_path=""):
    sent, waiting = [], asyncio.Queue()
    waiting.put_nowait({"type": "http.request"})
    async def send(message):
        sent.append(message)
    scope = {"type": "http", "method": method, "path": root_path + path, "root_path": root_path}
    await app({**scope, "headers": [], "query_string": b"key=PRIVATE"}, waiting.get, send)
    return sent[0]["status"]

ended, end = collections.deque(maxlen=1), Span.end
Span.end = lambda span: ended.append(span) or end(span)

def last_endpoint():
    span = ended[-1]
    assert span.seconds is not None and _labels.current.get() == _labels.NO_LABELS
    return dict(span.labels())["endpoint"]
"""


def program(directory, source, **options):
    return run_program(directory, CALLS + textwrap.dedent(source), **options)


def test_flask_endpoints_are_templates(tmp_path):
    assert program(
        tmp_path,
        """
        from flask import Blueprint, Flask
        from selfprof.contrib.flask import Profiler

        app, shop = Flask("app"), Blueprint("shop", "shop", url_prefix="/shop/<name>")
        shop.add_url_rule("/items/<int:id>", "item", lambda name, id: "", methods=["GET", "PUT"])
        app.register_blueprint(shop)
        app.add_url_rule("/fail", "fail", lambda: 1 / 0)
        app.config["SELFPROF"] = {"HZ": 7, "token": "t"}
        Profiler(token="u").init_app(app)
        found = [selfprof.stats()["running"]]
        for request in [("/shop/a/items/1", "PUT"), ("/PRIVATE",), ("/fail", "X"), ("/fail",)]:
            found.append([call(app, *request), last_endpoint()])
        app.debug = True
        try:
            call(app, "/fail")
        except ZeroDivisionError:
            found.append(last_endpoint())
        found.append(call(app, "/debug/pprof/profile", HTTP_AUTHORIZATION="Bearer u"))
        print(json.dumps([*found, app.wsgi_app._service.options.hz]))
        """,
        env={"SELFPROF_HZ": "9", "TMPDIR": str(tmp_path)},
    ) == [
        False,
        [200, "PUT /shop/<name>/items/<int:id>"],
        [404, "[unmatched]"],
        [405, "[unmatched]"],
        [500, "GET /fail"],
        "GET /fail",
        200,
        7,
    ]
    assert [it.name for it in tmp_path.iterdir()] == ["main.py"]


def test_django_endpoints_are_templates(tmp_path):
    found = program(
        tmp_path,
        """
        from wsgiref.util import FileWrapper
        from django.conf import settings
        from django.core.asgi import get_asgi_application
        from django.core.wsgi import get_wsgi_application
        from django.http import FileResponse, HttpResponse
        from django.urls import include, path, re_path

        settings.configure(
            ALLOWED_HOSTS=["*"], ROOT_URLCONF="__main__", SECRET_KEY="x",
            MIDDLEWARE=["selfprof.contrib.django.ProfilerMiddleware"],
        )
        view = lambda request, **_: HttpResponse()
        urlpatterns = [
            path("", view),
            path("shop/<name>/", include([path("items/<int:id>", view)])),
            re_path("^old/([A-Z]+)$", lambda request, _: 1 / 0),
            path("file", lambda request: FileResponse(open(__file__, "rb"))),
        ]
        sync, not_sync = get_wsgi_application(), get_asgi_application()
        found = []
        for request in [
            ("/",), ("/shop/a/items/1", "PRIVATE"), ("/old/PRIVATE",), ("/debug/pprof/profile",)
        ]:
            found.append([call(sync, *request), last_endpoint()])
            assert [asyncio.run(call_async(not_sync, *request)), last_endpoint()] == found[-1]
        body = sync(environ_for("/file", **{"wsgi.file_wrapper": FileWrapper}), print)
        print(json.dumps([*found, [type(body).__name__, last_endpoint()]]))
        """,
    )
    assert found == [
        [200, "GET /"],
        [200, "OTHER /shop/<name>/items/<int:id>"],
        [500, "GET /old/([A-Z]+)$"],
        [404, "[unmatched]"],
        ["FileWrapper", "GET /file"],
    ]


def test_starlette_and_fastapi_endpoints_are_templates(tmp_path):
    expected = {
        "/api/PRIVATE/items/1": "GET /api/{user}/items/{id}",
        "/t/PRIVATE/v1/rows/PRIVATE": "GET /t/{tenant}/v1/rows/{id}",
        "/t/PRIVATE/PRIVATE": "[unmatched]",
        "/sub/api/PRIVATE/items/1": "GET /sub/api/{user}/items/{id}",
        "/static/PRIVATE": "GET /static/{path}",
        "/openapi.json": "GET /openapi.json",
        "/debug/pprof/profile": "[unmatched]",
    }
    found = program(
        tmp_path,
        f"""
        from fastapi import APIRouter, FastAPI, Response
        from starlette.applications import Starlette
        from starlette.routing import Mount, Route

        app, sub, router = FastAPI(), FastAPI(), APIRouter()
        router.get("/items/{{id}}")(lambda: None)
        for it in app, sub:
            it.include_router(router, prefix="/api/{{user}}")
        rows = Mount("/v1", routes=[Route("/rows/{{id}}", lambda request: Response())])
        app.mount("/t/{{tenant}}", Starlette(routes=[rows]))
        app.mount("/sub", sub)
        app.mount("/static", Response())
        app = asgi.ProfilerMiddleware(app)
        found = {{}}
        for path in {list(expected)}:
            for root_path in "", "/PRIVATE":
                asyncio.run(call_async(app, path, root_path=root_path))
                assert found.setdefault(path, last_endpoint()) == last_endpoint()
        print(json.dumps(found))
        """,
    )
    assert found == expected


def test_whatever_fastapi_includes_has_the_prefixes_of_its_routers(tmp_path):
    expected = {
        "/v1/PRIVATE/in/plain/1": "GET /v1/{user}/in/plain/{id}",
        "/v1/PRIVATE/in/m/PRIVATE/items/1": "GET /v1/{user}/in/m/{key}/items/{id}",
        "/v1/PRIVATE/in/m/PRIVATE/deep/plain/1": "GET /v1/{user}/in/m/{key}/deep/plain/{id}",
        "/v1/PRIVATE/in/m/PRIVATE/ui/PRIVATE": "GET /v1/{user}/in/m/{key}/ui/{path}",
        "/v1/PRIVATE/in/m/PRIVATE/PRIVATE": "[unmatched]",
        "/v1/PRIVATE/in/static/PRIVATE": "GET /v1/{user}/in/static/{path}",
        "/shop/ui/PRIVATE": "GET /shop/ui/{path}",
        "/apiary/1": "GET /apiary/{id}",
        "/PRIVATE": "GET /{path}",
    }
    (tmp_path / "index.html").touch()
    found = program(
        tmp_path,
        f"""
        from fastapi import APIRouter, FastAPI, Response

        def make(**options):
            app, sub = FastAPI(**options), FastAPI()
            outer, inner, deep, shop = (APIRouter() for _ in range(4))
            for it in inner, deep:
                it.add_route("/plain/{{id}}", lambda request: Response())
            app.add_route("/apiary/{{id}}", lambda request: Response())
            sub.get("/items/{{id}}")(lambda: None)
            sub.include_router(deep, prefix="/deep")
            for it, path in (app, "/"), (sub, "/ui"), (shop, "/ui"):
                it.frontend(path, directory=".", fallback="index.html")
            inner.mount("/m/{{key}}", sub)
            inner.mount("/static", Response())
            outer.include_router(inner, prefix="/in")
            app.include_router(outer, prefix="/v1/{{user}}")
            app.include_router(shop, prefix="/shop")
            return app

        plain, rooted, added = make(), make(root_path="/api"), make(root_path="/api")
        added.add_middleware(asgi.ProfilerMiddleware)
        plain, rooted = map(asgi.ProfilerMiddleware, (plain, rooted))
        found = {{}}
        for path in {list(expected)}:
            calls = [(plain, path), (plain, path, "GET", "/PRIVATE")]
            calls += [(rooted, "/api" + path), (added, "/api" + path)]
            if "/m/" not in path:  # FastAPI itself cannot route into a mount without the root
                calls.append((rooted, path))
            for arguments in calls:
                asyncio.run(call_async(*arguments))
                assert found.setdefault(path, last_endpoint()) == last_endpoint(), arguments
        print(json.dumps(found))
        """,
    )
    assert found == expected


def test_a_wsgi_body_is_passed_on_as_the_server_needs_it(tmp_path):
    assert program(
        tmp_path,
        """
        from wsgiref.util import FileWrapper

        def through(body, **more):
            app = wsgi.ProfilerMiddleware(lambda environ, start_response: body)
            return app(environ_for("/", **{"selfprof.route": "/r"}, **more), None)

        for body, wrapper in ([b""], None), (FileWrapper(None), FileWrapper), (io.BytesIO(), id):
            assert through(body, **{"wsgi.file_wrapper": wrapper}) is body and last_endpoint()

        events = []
        def chunks():
            try:
                with selfprof.labels(inside="yes"):
                    yield b"a"
                    events.append(_labels.decode(_labels.current.get()[_labels.SPAN_BYTES :]))
                    yield b"b"
            finally:
                events.append("closed")

        body = through(chunks())
        steps = iter(body)
        for _ in "ab":
            events.append([next(steps).decode(), _labels.current.get() == _labels.NO_LABELS])
        body.close()
        del steps, body
        events.append(last_endpoint())
        through(chunks())  # never closed
        events.append(last_endpoint())
        try:
            list(through(1 / 0 for _ in "a"))
        except ZeroDivisionError:
            print(json.dumps([*events, last_endpoint()]))
        """,
    ) == [["a", True], {"inside": "yes"}, ["b", True], "closed", "GET /r", "GET /r", "GET /r"]


def test_labels_of_an_outer_block_hold_but_not_those_of_another_request(tmp_path):
    assert program(
        tmp_path,
        """
        import contextvars, weakref
        seen, contexts = [], []

        def inner(environ, start_response):
            seen.append(_labels.decode(_labels.current.get()[_labels.SPAN_BYTES :]))
            selfprof.labels(user="never left").__enter__()
            contexts.append(contextvars.copy_context())
            return []

        app = wsgi.ProfilerMiddleware(inner)
        environ = environ_for("/")
        kept = weakref.ref(environ["wsgi.input"])
        with selfprof.labels(outer="yes"):
            app(environ, None)
        app(environ_for("/"), None)
        contexts[0].run(app, environ_for("/"), None)
        del environ
        print(json.dumps([*seen, kept() is None]))
        """,
    ) == [{"outer": "yes"}, {}, {}, True]


def test_many_distinct_urls_leave_no_trace(tmp_path):
    most_spans = program(
        tmp_path,
        """
        from flask import Flask
        from selfprof.contrib.flask import Profiler

        app = Flask("app")
        app.add_url_rule("/users/<name>", "user", lambda name: "")
        Profiler(app, output="out.pb.gz", hz=250)
        sizes = []
        for n in range(1500):
            call(app, f"/users/PRIVATE{n}"), call(app, f"/PRIVATE{n}", f"PRIVATE{n}")
            if n % 100 == 0:
                selfprof.stats()
                sizes.append(len(spans.under_way))
        print(max(sizes))
        """,
    )
    assert most_spans <= 400
    profile = selfprof.load(tmp_path / "out.pb.gz")
    endpoints = {it.labels.get("endpoint") for it in profile.samples()}
    assert endpoints - {None} == {"GET /users/<name>", "[unmatched]"}
    assert "PRIVATE" not in repr(list(profile.samples()))


SLOW = """
def view(environ, start_response):
    environ["selfprof.route"] = "/<../name>"
    globals()[environ["PATH_INFO"]]()
    return []

def quick():
    burn(0.002)
"""


def test_a_slow_request_gets_a_profile_of_its_own_samples(tmp_path):
    program(
        tmp_path,
        SLOW
        + textwrap.dedent("""
        def slow():
            burn(0.2), time.sleep(1.3), burn(0.2)
        def asleep():
            time.sleep(1.1)

        app = wsgi.ProfilerMiddleware(view, slow_requests=1, hz=250)
        threads = [threading.Thread(target=app, args=(environ_for(name, method), None))
                   for name, method in [("slow", "GET"), ("asleep", "PUT")]]
        for thread in threads:
            thread.start()
        while threads[0].is_alive():
            app(environ_for("quick"), None), time.sleep(0.01)
        """),
    )
    files = sorted((tmp_path / "selfprof-slow").iterdir(), key=lambda it: it.name.split("ms-")[1])
    assert [it.name.split("ms-")[1] for it in files] == ["GET-name.pb.gz", "PUT-name.pb.gz"]
    slow, asleep = map(selfprof.load, files)
    assert seconds_by(slow, "endpoint", "__main__.slow") == {
        "GET /<../name>": pytest.approx(0.4, abs=0.1)
    }
    assert not seconds_by(slow, "endpoint", "__main__.quick")
    assert slow.duration_ns > 1.7e9 and "GET /<../name>, which took" in slow.notices[0]
    assert asleep.cpu_ns < 0.03e9 and "mode='wall'" in asleep.notices[1]


def test_slow_requests_are_capped_in_rate_and_in_bytes(tmp_path):
    source = """
        app = wsgi.ProfilerMiddleware(view, slow_requests=0.001, max_bytes=sys.argv[1])
        began = time.monotonic()
        for _ in range(100):
            app(environ_for("quick"), None)
        print(time.monotonic() - began)
        """
    for cap in "1M", "2K":
        (tmp_path / cap).mkdir()
        result = run_python(tmp_path / cap, PRELUDE + CALLS + SLOW + textwrap.dedent(source), cap)
        assert "were not kept" in result.stderr
        sizes = [it.stat().st_size for it in (tmp_path / cap / "selfprof-slow").iterdir()]
        if cap == "1M":
            assert 30 <= len(sizes) <= 31 + float(result.stdout)
        else:
            assert 0 < sum(sizes) <= 2048


EVERY_KIND = """
import flask, selfprof.contrib.celery, selfprof.contrib.server
from django.conf import settings
from selfprof.contrib import django, flask as for_flask

async def async_app(scope, receive, send):
    await send({"status": 200})

settings.configure(SELFPROF=OPTIONS)
app = flask.Flask("app")
app.add_url_rule("/", "root", selfprof.labels(a=1)(lambda: ""))
for_flask.Profiler(app, **OPTIONS)
selfprof.contrib.celery.install(**OPTIONS)
request = type("Request", (), {"method": "GET", "path_info": "/"})
for _ in range(3):
    assert call(app, "/") == 200
    assert call(wsgi.ProfilerMiddleware(app, **OPTIONS), "/") == 200
    assert asyncio.run(call_async(asgi.ProfilerMiddleware(async_app, **OPTIONS), "/")) == 200
    assert django.ProfilerMiddleware(lambda request: "answer")(request) == "answer"
"""


@pytest.mark.parametrize(
    ("before", "options", "words"),
    [
        ("sys.modules['selfprof._native._core'] = None", {"token": "t"}, "C extension"),
        ("import signal; signal.signal(signal.SIGPROF, print)", {}, "SIGPROF already has"),
        ("", {"hz": 0}, "hz must be"),
        ("", {"tokn": "t"}, "unknown option 'tokn'"),
        ("", {"output": "/proc/self/x.pb.gz"}, "cannot write"),
        ("", {"slow_requests": 1, "slow_requests_dir": "main.py/x"}, "cannot make the directory"),
        ("os.environ['TMPDIR'] = 'main.py'", {"token": "t"}, "cannot use"),
    ],
    ids=["no-extension", "signal", "value", "name", "output", "slow", "history"],
)
def test_when_profiling_cannot_start_all_is_served_with_one_warning(
    tmp_path, before, options, words
):
    source = f"import os, sys\n{before}\n{PRELUDE}{CALLS}OPTIONS = {options}\n{EVERY_KIND}"
    (warning,) = run_python(tmp_path, source).stderr.splitlines()
    assert words in warning


def test_the_middleware_imports_nothing_that_only_unix_has(tmp_path):
    source = """
        import sys, asyncio, http.server
        sys.platform = "win32"
        sys.modules.update(fcntl=None, resource=None)
        from selfprof.contrib import asgi, server, wsgi
        assert wsgi.ProfilerMiddleware(lambda *_: "body", token="t")({}, None) == "body"
        """
    assert "it needs Linux" in run_python(tmp_path, source).stderr


@pytest.mark.parametrize("name", ["django_site", "flask_site"])
def test_the_examples_serve_a_profile(tmp_path, name):

    command = [sys.executable, ROOT / "examples" / f"{name}.py", "127.0.0.1:0"]
    with running(tmp_path, command, token=TOKEN) as server:
        assert server.get("/primes/50000").status == server.get("/report").status == 200
        endpoints = {it.labels.get("endpoint") for it in server.profile().samples()}
    assert {"GET /primes/<int:limit>", "GET /report"} <= endpoints
