"""An extension for Flask."""

from typing import Any

from flask import Flask, got_request_exception, request

from selfprof._web.request import ROUTE_KEY
from selfprof._web.service import service_for
from selfprof.contrib.wsgi import ProfilerMiddleware

__all__ = ["Profiler"]


class Profiler:
    """Profile the process from its first request on, and label samples with the request's route.

    Options come from keywords, then `app.config["SELFPROF"]`, then the environment.
    """

    def __init__(self, app: Flask | None = None, **options: Any) -> None:
        self._options = options
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """For an application factory."""
        if "selfprof" in app.extensions:
            return
        app.extensions["selfprof"] = self
        app.wsgi_app = _Middleware(app, self._options)  # type: ignore[method-assign]
        got_request_exception.connect(_remember_route, app)


class _Middleware(ProfilerMiddleware):
    def __init__(self, app: Flask, options: dict[str, Any]) -> None:
        self.app = app.wsgi_app
        self._service = service_for(app.config.get("SELFPROF"), options)


def _remember_route(sender: Flask, **_: object) -> None:
    """In debug mode, an exception leaves Flask without a response having begun."""
    if request.url_rule is not None:
        request.environ.setdefault(ROUTE_KEY, request.url_rule.rule)
