"""Middleware for any WSGI application."""

from collections.abc import Callable, Iterable
from typing import Any

from selfprof._web import endpoint as _endpoint
from selfprof._web.request import ROUTE_KEY, Body
from selfprof._web.service import service_for

__all__ = ["ProfilerMiddleware"]

_Environ = dict[str, Any]
_Application = Callable[[_Environ, Any], Iterable[bytes]]


class ProfilerMiddleware:
    """Profile the process from its first request on, and label each request's samples.

    It takes the options of `selfprof.start()`, and `token`, `slow_requests` and
    `slow_requests_dir`. Flask's routes are found; any other application names its route
    template in `environ["selfprof.route"]`.
    """

    def __init__(self, app: _Application, **options: Any) -> None:
        self.app = app
        self._service = service_for(options)

    def __call__(self, environ: _Environ, start_response: Any) -> Iterable[bytes]:
        service = self._service
        if service.has_route and environ.get("PATH_INFO") in _endpoint.PATHS:
            return self._answer(environ, start_response)
        request = service.begin(environ.get("REQUEST_METHOD", ""), environ, _route)
        if request is None:
            return self.app(environ, start_response)

        def start(status: str, headers: object, exc_info: object = None) -> Any:
            request.fix_route()  # Flask forgets it before it returns
            if exc_info is None:
                return start_response(status, headers)
            return start_response(status, headers, exc_info)

        try:
            body = self.app(environ, start)
        except BaseException:
            request.end()
            raise
        finally:
            request.leave()
        # The server must see a list or a file as such. uWSGI's wrapper returns the file itself.
        if not hasattr(body, "__len__"):
            wrapper: Any = environ.get("wsgi.file_wrapper")
            is_class = isinstance(wrapper, type)
            if not (isinstance(body, wrapper) if is_class else hasattr(body, "fileno")):
                return Body(body, request)
        request.end()
        return body

    def _answer(self, environ: _Environ, start_response: Any) -> list[bytes]:
        path, method, query, authorization = (
            environ.get(key, "")
            for key in ("PATH_INFO", "REQUEST_METHOD", "QUERY_STRING", "HTTP_AUTHORIZATION")
        )
        agent = environ.get("HTTP_USER_AGENT", "")
        status, headers, body = _endpoint.answer(
            self._service, path, method, query, authorization, agent
        )
        start_response(f"{status.value} {status.phrase}", headers)
        return [] if method == "HEAD" else [body]


def _route(environ: _Environ) -> str | None:
    if ROUTE_KEY in environ:
        return environ[ROUTE_KEY]  # type: ignore[no-any-return]
    rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
    return None if rule is None else rule.rule
