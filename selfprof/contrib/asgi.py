"""Middleware for any ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from selfprof._web import endpoint as _endpoint
from selfprof._web.request import ROUTE_KEY
from selfprof._web.service import service_for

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
            if service.has_route and (path := scope["path"].removeprefix(root)) in _endpoint.PATHS:
                return await self._answer(path, scope, send)
            request = service.begin(scope["method"], (scope, root), _route)
        elif kind == "websocket" and (request := service.begin("WEBSOCKET", (scope, root), _route)):
            request.ignore_duration()
        try:
            await self.app(scope, receive, send)
        finally:
            if request:
                request.leave()
                request.end()

    async def _answer(self, path: str, scope: _Scope, send: Any) -> None:
        headers = {bytes(name).lower(): value for name, value in scope.get("headers", ())}
        texts = (scope.get("query_string", b""), headers.get(b"authorization", b""))
        query, authorization = (it.decode("latin-1") for it in texts)
        question = (self._service, path, scope["method"], query, authorization)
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
    if "endpoint" not in scope:
        return None
    prefix, router = "", scope.get("router")
    if mounted := scope.get("root_path", "")[len(root) :]:
        prefix, router = _mounts(router, mounted)
    route = scope.get("route")
    if route is None or hasattr(route, "routes"):
        template = _by_endpoint(scope, router) if getattr(router, "routes", None) else "/{path}"
        return template and prefix + template
    # FastAPI keeps the prefixes of included routers apart from the route.
    included = "fastapi" in scope and scope["fastapi"].get("effective_route_context")
    if included and included.original_route is route:
        route = included
    return f"{prefix}{route.path}"


def _mounts(router: Any, mounted: str) -> tuple[str, Any]:
    """The templates of the mounts that a part of the raw path went through, and the last one."""
    for route in getattr(router, "routes", ()):
        is_mount = hasattr(route, "path") and hasattr(route, "routes") and route.path
        if is_mount and (match := route.path_regex.match(mounted + "/")):
            rest = mounted[match.start("path") - 1 :]
            prefix, last = _mounts(route, rest) if rest else ("", route)
            return route.path + prefix, last
    return "/[mount]", None


def _by_endpoint(scope: _Scope, router: Any) -> str | None:
    """Not every router notes the route that it chose."""
    path, endpoint = scope["path"].removeprefix(scope.get("root_path", "")), scope["endpoint"]
    for route in router.routes:
        if getattr(route, "endpoint", None) is endpoint and route.path_regex.match(path):
            return str(route.path)
        if hasattr(route, "routes") and route.app is endpoint and not route.routes:
            return "/{path}"  # mounted at the root
    return None
