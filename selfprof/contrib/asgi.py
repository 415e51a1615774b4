"""Middleware for any ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from selfprof._web import endpoint as _endpoint
from selfprof._web.asgi_templates import route_path, template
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
        service, kind = self._service, scope["type"]
        request = None
        if kind == "http":
            if service.has_route and (path := route_path(scope)) in _endpoint.PATHS:
                return await self._answer(path, scope, send)
            request = service.begin(scope["method"], scope, template)
        elif kind == "websocket" and (request := service.begin("WEBSOCKET", scope, template)):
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
        agent = headers.get(b"user-agent", b"").decode("latin-1")
        query, authorization = (it.decode("latin-1") for it in texts)
        question = (self._service, path, scope["method"], query, authorization, agent)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # trio
            answer = _endpoint.answer(*question)
        else:
            answer = await loop.run_in_executor(None, _endpoint.answer, *question)
        pairs = [(name.lower().encode(), value.encode()) for name, value in answer.headers]
        await send({"type": "http.response.start", "status": answer.status.value, "headers": pairs})
        await send({"type": "http.response.body", "body": answer.body})
