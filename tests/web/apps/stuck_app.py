"""Views that get stuck, for WSGI and ASGI. Each leaves a file named after it just before."""

import asyncio
import ctypes
import os
import re
import threading
import time
from pathlib import Path

import work

from selfprof.contrib import asgi, wsgi

SECRET = "the value of a variable"
taken = threading.Lock()
taken.acquire()


def mark(name):
    Path(f"{name}-{os.getpid()}-{time.monotonic_ns()}.mark").touch()


def deadlock(secret=SECRET):
    mark("deadlock")
    taken.acquire()


def spin():
    pattern = re.compile("(a+)+$")
    mark("spin")
    pattern.match("a" * 80 + "b")


def doze():
    pause = ctypes.PyDLL(None).pause  # it keeps the GIL
    mark("doze")
    pause()


def gate():
    work.burn(0.1)
    while not os.path.exists("open"):
        time.sleep(0.01)
    after_gate()


def after_gate():
    work.burn(0.1)


async def await_forever():
    mark("await")
    await asyncio.Event().wait()


def view(path):
    if function := globals().get(path[1:]):
        function()
    return work.receipt(0)


def wsgi_view(environ, start):
    environ["selfprof.route"] = environ["PATH_INFO"]
    body = view(environ["PATH_INFO"])
    start("200 OK", [])
    return [body]


async def asgi_view(scope, receive, send):
    scope["selfprof.route"] = scope["path"]
    if scope["path"] == "/await":
        await await_forever()
    body = view(scope["path"])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})


application = wsgi.ProfilerMiddleware(wsgi_view)
asgi_application = asgi.ProfilerMiddleware(asgi_view)
