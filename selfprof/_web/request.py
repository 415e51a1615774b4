"""One request, or one task: a span that learns its route from the framework."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from selfprof._model import label_keys
from selfprof._record.labels import (
    NO_LABELS,
    SPAN_BYTES,
    blocks_of,
    current,
    encode,
    follow_trace,
    trace_finders,
)
from selfprof._record.spans import Span, under_way
from selfprof._support.system import time
from selfprof._support.text import MAX_LABEL_VALUE_BYTES, valid_text

UNMATCHED = "[unmatched]"
ROUTE_KEY = "selfprof.route"  # in a WSGI environ or an ASGI scope

# A client can send any word as the method.
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "WEBSOCKET"}

FindRoute = Callable[[Any], str | None]
"""The route template of the framework's request, or None. Any thread may call it, at any time."""


class Request(Span):
    """The code that makes one is inside it at once, as if it had called `enter`.

    Each `enter` needs a `leave` in the same context.
    """

    __slots__ = (
        "_find",
        "_method",
        "_on_end",
        "_token",
        "began",
        "may_be_slow",
        "route",
        "seconds",
    )

    def __init__(
        self,
        method: str | None,
        source: Any,
        find: FindRoute,
        on_end: "Callable[[Request], None]",
    ) -> None:
        """For the job of a task queue, `method` is None and the job's name is the route."""
        self._method, self._on_end, self.may_be_slow = method, on_end, True
        self.source, self._find = source, find
        self.route: str | None = None
        self.seconds: float | None = None
        self.began = time.monotonic()
        Span.__init__(self)
        outer = current.get()
        # Labels set by an enclosing `labels()` block stay in force, unless they were set inside
        # another request: an event loop can run a connection's next request in a copy of the last
        # one's context.
        if outer is not NO_LABELS and outer.startswith(NO_LABELS):
            self.outer_labels = blocks_of(outer)
            self.value += self.outer_labels
        elif outer is not NO_LABELS and method is not None:
            self._replace(under_way.get(int.from_bytes(outer[:SPAN_BYTES])))
        self._token: Any = _set(self.value)

    def _replace(self, outer: Span | None) -> None:
        """A request that passes through two middlewares is counted by the inner one."""
        if outer is not None and _carrier(outer.source) is _carrier(self.source):
            self.outer_labels, outer.outer_labels = outer.outer_labels, None
            self.value += self.outer_labels or b""

    def enter(self) -> None:
        self._token = _set(self.value)

    def leave(self) -> None:
        """Blocks that a generator has left open are taken along, until the next `enter`."""
        self.value = current.get()
        try:  # noqa: SIM105 (suppress costs as much as the rest of this class)
            _reset(self._token)
        except (ValueError, RuntimeError, TypeError):
            pass  # the garbage collector is ending an abandoned task
        self._token = None  # it would keep the context alive, with all that the request put there

    def end(self) -> None:
        if self.seconds is None:
            if self.source is not None:
                self.fix_route()
                self.source = None  # a slow one is kept for a while, and the request must not be
            self.seconds = time.monotonic() - self.began
            self._on_end(self)

    def ignore_duration(self) -> None:
        """Never count it as slow. That suits what is meant to last, such as a WebSocket."""
        self.may_be_slow = False

    def fix_route(self) -> None:
        """If the framework has a route now, that is the one."""
        try:
            if (source := self.source) is not None and (route := self._find(source)) is not None:
                self.route, self.source = route, None
        except Exception:  # a framework that has changed must cost only the label
            pass

    def labels(self) -> dict[str, str]:
        """Returns its labels, which are final once it has ended."""
        return _labels(self._method, self.route)

    def marshalled_labels(self) -> bytes:
        has_ended, source, route = self.seconds is not None, self.source, None
        if source is not None:
            with suppress(Exception):
                route = self._find(source)
        route = self.route or route
        if route is None and not has_ended:
            return b""
        return _marshalled(self._method, route if route is None else str(route))


def _set(value: bytes) -> Any:
    token = current.set(value)
    if trace_finders:  # a tracer's spans need not nest with ours
        follow_trace()
    return token


def _reset(token: Any) -> None:
    current.reset(token)
    if trace_finders:
        follow_trace()


def _carrier(source: Any) -> object:
    """The WSGI environ or the ASGI scope."""
    if isinstance(source, tuple):
        return source[0]
    return getattr(source, "scope", None) or getattr(source, "environ", source)


def _labels(method: str | None, route: str | None) -> dict[str, str]:
    if route is None:
        return {label_keys.ENDPOINT: UNMATCHED}
    if method is None:
        return {label_keys.TASK: valid_text(str(route), MAX_LABEL_VALUE_BYTES)}
    text = f"{method if method in _METHODS else 'OTHER'} {route}"
    return {label_keys.ENDPOINT: valid_text(text, MAX_LABEL_VALUE_BYTES)}


@lru_cache(1024)
def _marshalled(method: str | None, route: str | None) -> bytes:
    return encode(_labels(method, route))


class _Streamed:
    """The request goes on until its body is used up, closed or dropped."""

    __slots__ = ("_body", "_request")

    def __init__(self, body: Any, request: Request) -> None:
        self._body, self._request = body, request

    def close(self) -> None:
        request, body = self._request, self._body
        token = _set(request.value)
        try:
            if hasattr(body, "close"):
                body.close()
        finally:
            _reset(token)
            if request.seconds is None:
                request.end()

    def __del__(self) -> None:
        if self._request.seconds is None:
            self._request.end()


class Body(_Streamed, Iterable[bytes]):
    __slots__ = ()

    def __iter__(self) -> Iterator[bytes]:
        """Like `enter` and `leave` around each step, for half the cost."""
        request = self._request
        token, is_inside = _set(request.value), True
        try:
            for chunk in self._body:
                request.value = current.get()
                _reset(token)
                is_inside = False
                yield chunk
                token, is_inside = _set(request.value), True
        finally:
            if is_inside:
                _reset(token)
                request.end()


class AsyncBody(_Streamed, AsyncIterable[bytes]):
    """A streamed body that is an asynchronous iterator."""

    __slots__ = ()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        request = self._request
        request.enter()
        try:
            return await anext(self._body)
        except BaseException:
            request.end()
            raise
        finally:
            request.leave()
