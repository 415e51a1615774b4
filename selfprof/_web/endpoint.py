"""The routes under /debug/pprof/, apart from any framework."""

import os
from base64 import b64decode
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl

from selfprof._model.profile import ALLOC_SPACE, INUSE_SPACE
from selfprof._support.errors import Error, OptionError
from selfprof._web.limits import MAX_SECONDS, Busy
from selfprof._web.service import Service

PATH = "/debug/pprof/profile"
_SHOWN_OF_HEAP = {"/debug/pprof/heap": INUSE_SPACE, "/debug/pprof/allocs": ALLOC_SPACE}
_INDEX, _THREADS = "/debug/pprof/", "/debug/pprof/threads"
PATHS = frozenset([PATH, _INDEX, _THREADS, *_SHOWN_OF_HEAP])
_TEXT = "text/plain; charset=utf-8"
_DEFAULT_SECONDS = 30
_MAX_TEXT = 4096  # of a query or a header
_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>selfprof</title>
<h1>selfprof</h1>
<p>Each of these covers all workers of this server.</p>
<ul>
<li><a href="threads">threads</a>: what every thread and task is doing now</li>
<li><a href="profile?format=html">profile</a>: the last {default} seconds, or with
<code>seconds=N</code> up to {most} (<a href="profile">as pprof</a>)</li>
{memory}</ul>
"""
_MEMORY_LINKS = """\
<li><a href="heap?format=html">heap</a>: the memory in use (<a href="heap">as pprof</a>)</li>
<li><a href="allocs?format=html">allocs</a>: all allocations (<a href="allocs">as pprof</a>)</li>
"""
_NO_MEMORY = "<li>heap and allocs need the option <code>memory</code></li>\n"
_SCRAPERS = ("Alloy", "GrafanaAgent")  # how the User-Agent of those that feed Pyroscope begins


class Answer(NamedTuple):
    status: HTTPStatus
    headers: list[tuple[str, str]]
    body: bytes


def answer(
    service: Service, path: str, method: str, query: str, authorization: str, agent: str = ""
) -> Answer:
    """It may take seconds. `query` and `authorization` are as WSGI has them: bytes as Latin-1."""
    if not _is_allowed(service.options.token, authorization):
        text = "give the token, as a bearer token or as the password of basic authentication"
        return _error(HTTPStatus.UNAUTHORIZED, text, ("WWW-Authenticate", 'Basic realm="selfprof"'))
    if method != "GET":
        return _error(HTTPStatus.METHOD_NOT_ALLOWED, "only GET is allowed", ("Allow", "GET"))
    if path == _INDEX:
        memory = _MEMORY_LINKS if service.options.memory else _NO_MEMORY
        page = _PAGE.format(default=_DEFAULT_SECONDS, most=MAX_SECONDS, memory=memory)
        return _profile(page.encode(), as_html=True)
    try:
        seconds, as_html = _parse(query)
    except OptionError as error:
        return _error(HTTPStatus.BAD_REQUEST, str(error))
    shown = _SHOWN_OF_HEAP.get(path)
    if shown and not service.options.memory:
        return _error(HTTPStatus.NOT_FOUND, "memory is not sampled: set the option memory")
    request = service.begin(method, path, str)
    try:
        worker = service.worker()
        if worker is None:
            raise Error(f"this process is not profiled: {service.problem}")
        if path == _THREADS:
            return _answer(HTTPStatus.OK, _TEXT, worker.dump_all_workers().encode())
        form = {"as_html": as_html, "is_scrape": agent.startswith(_SCRAPERS) and not as_html}
        if shown:
            return _profile(worker.history().heap(seconds, shown, **form), as_html)
        body = worker.history().recent(seconds or _DEFAULT_SECONDS, **form)
        return _profile(body, as_html)
    except Busy:
        text = "another profile is being made: try again in a moment"
        return _error(HTTPStatus.TOO_MANY_REQUESTS, text, ("Retry-After", "2"))
    except Error as error:
        return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    except Exception as error:
        return _error(HTTPStatus.INTERNAL_SERVER_ERROR, f"an internal error: {error!r}")
    finally:
        if request:
            request.ignore_duration()
            request.leave()
            request.end()


def _is_allowed(token: str | None, authorization: str) -> bool:
    scheme, _, given = authorization[:_MAX_TEXT].strip().partition(" ")
    try:
        secret = given.strip().encode("latin-1")
        if scheme.lower() == "basic":
            secret = b64decode(secret, validate=True).partition(b":")[2]
        elif scheme.lower() != "bearer":
            return False
    except ValueError:
        return False
    # Digests, so that the time taken does not tell the token's length either.
    digests = (sha256(it).digest() for it in (secret, os.fsencode(token or "")))
    return compare_digest(*digests) and bool(token)


def _parse(query: str) -> tuple[float | None, bool]:
    if len(query) > _MAX_TEXT:
        raise OptionError(f"the query is longer than {_MAX_TEXT} characters")
    fields = dict(parse_qsl(query))
    try:
        seconds = float(fields["seconds"]) if "seconds" in fields else None
    except ValueError:
        seconds = 0
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise OptionError(f"seconds must be a number above 0 and up to {MAX_SECONDS}")
    if fields.get("format", "pprof") not in ("pprof", "html"):
        raise OptionError("format must be pprof or html")
    return seconds, fields.get("format") == "html"


def _profile(body: bytes, as_html: bool) -> Answer:
    if as_html:
        return _answer(HTTPStatus.OK, "text/html; charset=utf-8", body, ("X-Frame-Options", "DENY"))
    name = ("Content-Disposition", 'attachment; filename="profile.pb.gz"')
    return _answer(HTTPStatus.OK, "application/octet-stream", body, name)


def _error(status: HTTPStatus, text: str, *headers: tuple[str, str]) -> Answer:
    """`go tool pprof` shows the text only with this type and this header."""
    body = f"selfprof: {text}\n".encode(errors="backslashreplace")
    return _answer(status, _TEXT, body, ("X-Go-Pprof", "1"), *headers)


def _answer(status: HTTPStatus, kind: str, body: bytes, *more: tuple[str, str]) -> Answer:
    headers = [
        ("Content-Type", kind),
        ("Content-Length", str(len(body))),
        ("Cache-Control", "no-store"),
        ("X-Content-Type-Options", "nosniff"),
    ]
    return Answer(status, [*headers, *more], body)
