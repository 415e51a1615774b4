"""What a request pays for the middleware, and a block for its labels.

    python benchmarks/middleware.py

Each line is the CPU time of a call with selfprof less that of the same call without: the best of
200 rounds, sampling at 100 Hz. The applications do nothing, so that the difference is not lost in
their noise; Flask's line is the WSGI middleware with a response that is streamed, as Flask's are.
"""

import time
from contextlib import nullcontext
from types import SimpleNamespace

from django.conf import settings
from django.http import HttpResponse

import selfprof
from selfprof.contrib import asgi, django, wsgi

CALLS, ROUNDS = 500, 200
OPTIONS = {"token": "benchmark"}


def microseconds(function):
    selfprof.stats()  # lets go of the last round's requests
    began = time.thread_time()
    for _ in range(CALLS):
        function()
    return (time.thread_time() - began) / CALLS * 1e6


def compare(name, bare, wrapped):
    rounds = [(microseconds(bare), microseconds(wrapped)) for _ in range(ROUNDS)]
    without, with_it = map(min, zip(*rounds, strict=True))
    print(f"{name:24}{with_it - without:6.2f} µs")


def compare_wsgi(name, make_body):
    request = SimpleNamespace(url_rule=SimpleNamespace(rule="/users/<id>"))
    environ = {"PATH_INFO": "/users/1", "REQUEST_METHOD": "GET", "werkzeug.request": request}

    def app(environ, start_response):
        start_response("200 OK", [])
        return make_body()

    def serve(app):
        body = app(environ, lambda status, headers: None)
        for _ in body:
            pass
        if hasattr(body, "close"):
            body.close()

    wrapped = wsgi.ProfilerMiddleware(app, **OPTIONS)
    compare(name, lambda: serve(app), lambda: serve(wrapped))


def compare_asgi():
    route = SimpleNamespace(path="/users/{id}")
    scope = {"type": "http", "method": "GET", "path": "/users/1", "route": route, "endpoint": id}

    async def app(scope, receive, send):
        pass

    def serve(app):
        next(app(scope, None, None).__await__(), None)

    wrapped = asgi.ProfilerMiddleware(app, **OPTIONS)
    compare("ASGI", lambda: serve(app), lambda: serve(wrapped))


def compare_django():
    settings.configure(SELFPROF=OPTIONS)
    match, response = SimpleNamespace(route="users/<id>"), HttpResponse()
    request = SimpleNamespace(method="GET", path_info="/users/1", resolver_match=match)

    def view(request):
        return response

    wrapped = django.ProfilerMiddleware(view)
    compare("Django", lambda: view(request), lambda: wrapped(request))


def compare_labels():
    block = selfprof.labels(tenant="acme")

    def made_each_time():
        with selfprof.labels(tenant="acme"):
            pass

    def does_nothing():
        with nullcontext():
            pass

    def made_once():
        with block:
            pass

    compare("for scale: nullcontext", lambda: None, does_nothing)
    compare("labels", lambda: None, made_each_time)
    compare("labels, made once", lambda: None, made_once)


if __name__ == "__main__":
    compare_wsgi("WSGI", lambda: [b""])
    compare_wsgi("Flask", lambda: (it for it in [b""]))
    compare_asgi()
    compare_django()
    compare_labels()
