"""Middleware for any ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from selfprof._profiler.web import endpoint as _endpoint
from selfprof._profiler.web.request import ROUTE_KEY
from selfprof._profiler.web.service import service_for

__all__ = ["ProfilerMiddleware"]

_Scope = MutableMapping[str, Any]
_Application = Callable[[Any, Any, Any], Awaitable[None]]


class ProfilerMiddleware:
    """Profile the process from its first request on, and label each request's samples.

    It takes the options of `selfprof.start()`, and `token`, `slow_requests` and
    `slow_requests_dir`. The routes of Starlette and FastAPI are found; any other application
    names its route template in `scope["selfprof.route"]`.
    """

    def __init__(self, app: _Application, **options: Any) -> None:
        self.app = app
        self._service = service_for(options)

    async def __call__(self, scope: _Scope, receive: Any, send: Any) -> None:
        service, kind, root = self._service, scope["type"], scope.get("root_path", "")
        request = None
        if kind == "http":
            if service.has_route and scope["path"].removeprefix(root) == _endpoint.PATH:
                return await self._answer(scope, send)
            request = service.begin(scope["method"], (scope, root), _route)
        elif kind == "websocket" and (request := service.begin("WEBSOCKET", (scope, root), _route)):
            request.ignore_duration()
        try:
            await self.app(scope, receive, send)
        finally:
            if request:
                request.leave()
                request.end()

    async def _answer(self, scope: _Scope, send: Any) -> None:
        headers = {bytes(name).lower(): value for name, value in scope.get("headers", ())}
        texts = (scope.get("query_string", b""), headers.get(b"authorization", b""))
        query, authorization = (it.decode("latin-1") for it in texts)
        question = (self._service, scope["method"], query, authorization)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # trio
            answer = _endpoint.answer(*question)
        else:
            answer = await loop.run_in_executor(None, _endpoint.answer, *question)
        pairs = [(name.lower().encode(), value.encode()) for name, value in answer.headers]
        await send({"type": "http.response.start", "status": answer.status.value, "headers": pairs})
        await send({"type": "http.response.body", "body": answer.body})


def _route(source: tuple[_Scope, str]) -> str | None:
    scope, root = source
    if ROUTE_KEY in scope:
        return scope[ROUTE_KEY]  # type: ignore[no-any-return]
    route = scope.get("route")
    if route is None:
        return None
    if hasattr(route, "routes"):  # a mount or a host: nothing inside it has matched
        if route.routes:
            return None
        template = "/{path}"
    else:
        # FastAPI keeps the prefixes of included routers apart from the route.
        included = scope.get("fastapi", {}).get("effective_route_context")
        template = (included if getattr(included, "original_route", None) is route else route).path
    mounted = scope.get("root_path", "")[len(root) :]
    return _mounts(scope.get("router"), mounted) + template if mounted else template


def _mounts(router: Any, mounted: str) -> str:
    """The templates of the mounts that `mounted`, a part of the raw path, went through."""
    for route in getattr(router, "routes", ()):
        if hasattr(route, "routes") and hasattr(route, "path_regex"):
            match = route.path_regex.match(mounted + "/")
            if match and route.path:
                rest = mounted[match.start("path") - 1 :]
                return str(route.path) + (_mounts(route, rest) if rest else "")
    return "/[mount]"
