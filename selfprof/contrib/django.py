"""Middleware for Django, under WSGI or ASGI."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.http import HttpResponse

from selfprof._web import endpoint as _endpoint
from selfprof._web.request import AsyncBody, Body, Request
from selfprof._web.service import service_for

__all__ = ["ProfilerMiddleware"]


class ProfilerMiddleware:
    """Profile the process from its first request on, and label samples with the request's route.

    Put it first in MIDDLEWARE. Options come from the dict `settings.SELFPROF`.
    """

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self.get_response = get_response
        self._service = service_for(getattr(settings, "SELFPROF", None))
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._call_async(request)
        if self._service.has_route and request.path_info in _endpoint.PATHS:
            return self._answer(request)
        span = self._service.begin(request.method, request, _route)
        if span is None:
            return self.get_response(request)
        response = None
        try:
            response = self.get_response(request)
        finally:
            _end_or_follow(span, response)
        return response

    async def _call_async(self, request: Any) -> Any:
        if self._service.has_route and request.path_info in _endpoint.PATHS:
            return await sync_to_async(self._answer, thread_sensitive=False)(request)
        span = self._service.begin(request.method, request, _route)
        if span is None:
            return await self.get_response(request)
        response = None
        try:
            response = await self.get_response(request)
        finally:
            _end_or_follow(span, response)
        return response

    def _answer(self, request: Any) -> Any:
        keys = ("QUERY_STRING", "HTTP_AUTHORIZATION", "HTTP_USER_AGENT")
        texts = (request.META.get(key, "") for key in keys)
        status, headers, body = _endpoint.answer(
            self._service, request.path_info, request.method, *texts
        )
        return HttpResponse(body, status=status.value, headers=dict(headers))


def _end_or_follow(span: Request, response: Any) -> None:
    span.leave()
    # A file is left as it is, so that the server can use sendfile.
    if getattr(response, "streaming", False) and getattr(response, "file_to_stream", None) is None:
        body = AsyncBody if getattr(response, "is_async", False) else Body
        response.streaming_content = body(response.streaming_content, span)
    else:
        span.end()


def _route(request: Any) -> str | None:
    match = request.resolver_match
    return None if match is None else "/" + match.route.removeprefix("^")
