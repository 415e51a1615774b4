"""Finds a request's route template in the scope that Starlette or FastAPI has routed.

Our own thread calls this too. So it only reads, and calls none of the framework's methods, which
take locks and build routes on demand.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from selfprof._web.request import ROUTE_KEY

_Scope = Mapping[str, Any]


def route_path(scope: _Scope) -> str:
    """The path below the root and the mounts so far. Some proxies have already cut the root off."""
    path: str = scope["path"]
    rest = path.removeprefix(scope.get("root_path", ""))
    return rest if rest[:1] in ("", "/") else path


def template(scope: _Scope) -> str | None:
    if ROUTE_KEY in scope:
        return scope[ROUTE_KEY]  # type: ignore[no-any-return]
    prefix, router = "", scope.get("router")
    # The first mount notes the root as it was then. FastAPI(root_path=...) may have set that.
    if "app_root_path" in scope and (mounted := scope["root_path"][len(scope["app_root_path"]) :]):
        prefix, router = _mounts(router, mounted)
    last = _below_mounts(scope, router)
    return None if last is None else prefix + last


def _below_mounts(scope: _Scope, router: Any) -> str | None:
    notes = scope.get("fastapi", {})
    if "frontend_specificity" in notes:  # the length of a frontend's path, which has no parameters
        return route_path(scope)[: notes["frontend_specificity"]] + "/{path}"
    if "endpoint" not in scope:
        return None
    route = scope.get("route")
    if route is None or hasattr(route, "routes"):
        return _by_endpoint(scope, router) if getattr(router, "routes", None) else "/{path}"
    # FastAPI keeps the prefixes of included routers apart from the route.
    included = notes.get("effective_route_context")
    return str((included if included and included.original_route is route else route).path)


def _mounts(router: Any, mounted: str) -> tuple[str, Any]:
    """The templates of the mounts that a part of the raw path went through, and the last one."""
    for route in _candidates(getattr(router, "routes", ()), mounted):
        is_mount = hasattr(route, "routes") and bool(getattr(route, "path", None))
        if is_mount and (match := route.path_regex.match(mounted + "/")):
            rest = mounted[match.start("path") - 1 :]
            prefix, last = _mounts(route, rest) if rest else ("", route)
            return route.path + prefix, last
    return "/[mount]", None


def _by_endpoint(scope: _Scope, router: Any) -> str | None:
    """Not every router notes the route that it chose."""
    path, endpoint = route_path(scope), scope["endpoint"]
    for route in _candidates(router.routes, path):
        if getattr(route, "endpoint", None) is endpoint and route.path_regex.match(path):
            return str(route.path)
        if hasattr(route, "routes") and route.app is endpoint and not route.routes:
            return "/{path}"  # mounted at the root
    return None


def _candidates(routes: Any, path: str) -> Iterator[Any]:
    """The routes, and those inside whatever takes nothing off the path, in the order of routing."""
    for route in routes:
        if hasattr(route, "include_context"):  # it has prefixed copies once a request has entered
            if path.startswith(route.include_context.prefix.partition("{")[0]):
                yield from _candidates(route._effective_candidates, path)
            continue
        route = getattr(route, "starlette_route", None) or route
        yield route
        if not getattr(route, "path", ""):  # a host, or a mount at the root
            yield from _candidates(getattr(route, "routes", ()), path)
