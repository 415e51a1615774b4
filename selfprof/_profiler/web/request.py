"""One request, or one task: a span that learns its route from the framework."""

from collections.abc import AsyncIterable, Callable, Iterable
from time import monotonic
from typing import Any, Self

from selfprof._model import markers
from selfprof._model.options import MAX_LABEL_VALUE_BYTES, valid_text
from selfprof._record.labels import NO_LABELS, SPAN_BYTES, current
from selfprof._record.spans import Span

UNMATCHED = "[unmatched]"
ROUTE_KEY = "selfprof.route"  # in a WSGI environ or an ASGI scope

# A client can send any word as the method.
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "WEBSOCKET"}

FindRoute = Callable[[Any], str | None]
"""The route template of the framework's request, or None. Any thread may call it, at any time."""


class Request(Span):
    """Made inside, as if by `enter`. Each `enter` needs a `leave` in the same context."""

    __slots__ = ("_find", "_method", "_slow", "_source", "_token", "began", "route", "seconds")

    def __init__(
        self,
        method: str | None,
        source: Any,
        find: FindRoute,
        slow: "Callable[[Request], None] | None",
    ) -> None:
        """A task has no method, and its name for a route. `slow` hears of the end."""
        self._method, self._source, self._find, self._slow = method, source, find, slow
        self.route: str | None = None
        self.seconds: float | None = None
        self.began = monotonic()
        Span.__init__(self)
        outer = current.get()
        # Those of an outer block hold. Those of another span are that request's: an event loop
        # can run a connection's next request in a copy of the last one's context.
        if outer is not NO_LABELS and outer.startswith(NO_LABELS):
            self.value += outer[SPAN_BYTES:]
        self._token = current.set(self.value)

    def enter(self) -> None:
        self._token = current.set(self.value)

    def leave(self) -> None:
        """Blocks that a generator has left open are taken along, until the next `enter`."""
        self.value = current.get()
        try:  # noqa: SIM105 (suppress costs as much as the rest of this class)
            current.reset(self._token)
        except (ValueError, RuntimeError):  # the garbage collector is ending an abandoned task
            pass

    def end(self) -> None:
        if self.seconds is None:
            self.look_for_route()
            self._source = None  # the span is kept for a while, and the request must not be
            self.seconds = monotonic() - self.began
            self.close()
            if self._slow:
                self._slow(self)

    def ignore_duration(self) -> None:
        """For what is meant to last, and so is never slow."""
        self._slow = None

    def look_for_route(self) -> str | None:
        source = self._source
        try:
            route = None if source is None else self._find(source)
        except Exception:  # a framework that has changed must cost only the label
            return None
        if route is not None:
            self.route = route
        return route

    def labels(self) -> dict[str, str]:
        """Nothing, for as long as the framework has yet to choose a route."""
        has_ended = self.seconds is not None
        route = self.look_for_route() or self.route
        if route is None:
            return {markers.ENDPOINT: UNMATCHED} if has_ended else {}
        if self._method is None:
            return {"task": valid_text(str(route), MAX_LABEL_VALUE_BYTES)}
        method = self._method if self._method in _METHODS else "OTHER"
        return {markers.ENDPOINT: valid_text(f"{method} {route}", MAX_LABEL_VALUE_BYTES)}


class _Streamed:
    """The request goes on until its body is used up, closed or dropped."""

    __slots__ = ("_body", "_chunks", "_request")

    def __init__(self, body: Any, request: Request) -> None:
        self._body, self._request = body, request
        self._chunks: Any = None

    def close(self) -> None:
        request = self._request
        request.enter()
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            request.leave()
            request.end()

    def __del__(self) -> None:
        self._request.end()


class Body(_Streamed, Iterable[bytes]):
    __slots__ = ()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        request = self._request
        request.enter()
        try:
            if self._chunks is None:
                self._chunks = iter(self._body)
            return next(self._chunks)
        except BaseException:
            request.end()
            raise
        finally:
            request.leave()


class AsyncBody(_Streamed, AsyncIterable[bytes]):
    __slots__ = ()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        request = self._request
        request.enter()
        try:
            if self._chunks is None:
                self._chunks = aiter(self._body)
            return await anext(self._chunks)
        except BaseException:
            request.end()
            raise
        finally:
            request.leave()
