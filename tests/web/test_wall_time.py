"""Under ASGI, an endpoint's wall time is that of its requests, whatever the framework adds."""

import pytest
from support import names, package, run_program

import selfprof

SERVE = """
    async def get(path):
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request"})
        async def send(message):
            assert message.get("status", 200) == 200
        scope = {"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}
        began = time.monotonic()
        await app(scope, messages.get, send)
        return path, time.monotonic() - began
    async def main():
        global SECONDS
        SECONDS = 0
        for path in PATHS:  # these import what the others need
            await get(path)
        SECONDS = 1
        with selfprof.profile("out.pb.gz", mode="wall"):
            print(json.dumps(dict(await asyncio.gather(*map(get, PATHS)))))
    PATHS = "/awaiting", "/sleeping"
    asyncio.run(main())
"""

FASTAPI = """
    import asyncio, fastapi
    from selfprof.contrib.asgi import ProfilerMiddleware
    app = fastapi.FastAPI()
    @app.get("/awaiting")
    async def awaiting():
        await asyncio.sleep(SECONDS)
    @app.get("/sleeping")
    def sleeping():
        time.sleep(SECONDS)
    for _ in range(3):
        @app.middleware("http")
        async def passing(request, call_next):
            return await call_next(request)
    app.add_middleware(ProfilerMiddleware, mode="wall", slow_requests=0.9)
"""

DJANGO = """
    import asyncio
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import HttpResponse
    from django.urls import path
    from selfprof.contrib.asgi import ProfilerMiddleware
    async def awaiting(request):
        await asyncio.sleep(SECONDS)
        return HttpResponse()
    def sleeping(request):
        time.sleep(SECONDS)
        return HttpResponse()
    def synchronous(get_response):
        return lambda request: get_response(request)
    urlpatterns = [path("awaiting", awaiting), path("sleeping", sleeping)]
    settings.configure(ROOT_URLCONF="__main__", MIDDLEWARE=sys.argv[1:])
    django = get_asgi_application()
    async def routed(scope, receive, send):
        scope["selfprof.route"] = scope["path"]
        await django(scope, receive, send)
    app = ProfilerMiddleware(routed, mode="wall", slow_requests=0.9)
"""


@pytest.mark.parametrize(
    ("framework", "middleware"),
    [("fastapi", ()), ("django", ("__main__.synchronous",))],
)
def test_a_wait_counts_once_and_for_its_view(tmp_path, framework, middleware):
    package(framework)
    source = FASTAPI if framework == "fastapi" else DJANGO
    truth = run_program(tmp_path, source + SERVE, *middleware)
    whole = selfprof.load(tmp_path / "out.pb.gz")
    for path, seconds in truth.items():
        slow = max((tmp_path / "selfprof-slow").glob(f"*GET-{path[1:]}*"))
        for profile in whole.filter(labels={"endpoint": f"GET {path}"}), selfprof.load(slow):
            samples = list(profile.samples())
            assert sum(it.wall_ns for it in samples) / 1e9 == pytest.approx(seconds, rel=0.35)
            in_view = sum(it.wall_ns for it in samples if f"__main__.{path[1:]}" in names(it))
            assert in_view / 1e9 > 0.6


def test_an_idle_server_is_seldom_looked_at_until_a_request_begins(tmp_path):
    source = """
    import asyncio
    from selfprof._record import waiters
    from selfprof.contrib.asgi import ProfilerMiddleware
    looks, find = [], waiters.Finder.find
    waiters.Finder.find = lambda *args: looks.append(time.monotonic()) or find(*args)
    async def tick():
        while True:
            await asyncio.sleep(0.02)
    async def app(scope, receive, send):
        scope["selfprof.route"] = "/"
        await asyncio.sleep(0.5)
    async def main():
        served, ticker = ProfilerMiddleware(app, mode="wall"), asyncio.create_task(tick())
        with selfprof.profile(mode="wall") as run:
            await asyncio.sleep(3.5)
            began = time.monotonic()
            await served({"type": "http", "method": "GET", "path": "/"}, None, None)
            seconds = time.monotonic() - began
        found = run.profile.filter(labels={"endpoint": "GET /"}).wall_ns / 1e9
        print(json.dumps([sum(began - 1 < it < began for it in looks), found, seconds]))
    asyncio.run(main())
    """
    idle_looks, found, seconds = run_program(tmp_path, source)
    assert idle_looks <= 5
    assert found == pytest.approx(seconds, rel=0.35)
