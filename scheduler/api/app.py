"""Puts the routes together behind the access check and the error format."""

import logging
from functools import cache, partial

from aiohttp import hdrs, web

from scheduler.api import access, fleet, jobs, openapi, playback, push, streams
from scheduler.api.problems import answer_errors, as_problem
from scheduler.api.routing import Access, Route, Routes

log = logging.getLogger(__name__)
routes = Routes()


def all_routes() -> list[Route]:
    return [*push.routes, *playback.routes, *streams.routes, *jobs.routes, *fleet.routes, *routes]


def create_app() -> web.Application:
    """The caller fills in the keys that handlers use."""
    app = web.Application(middlewares=[answer_errors])
    for route in all_routes():
        methods = (
            [route.method, hdrs.METH_HEAD] if route.method == hdrs.METH_GET else [route.method]
        )
        for method in methods:
            app.router.add_route(method, route.path, partial(_serve, route))
    return app


@routes.add("GET", "/openapi.json", gives=("application/json",))
async def api_schema(request: web.Request) -> web.Response:
    """Get this schema."""
    return web.json_response(_schema())


@cache
def _schema() -> openapi.Json:
    return openapi.schema(all_routes())


async def _serve(route: Route, request: web.Request) -> web.StreamResponse:
    try:
        access.check(request, route.access)
        response = await route.handle(request)
    except Exception as error:
        problem = as_problem(error)
        response = problem.response()
        if route.access is Access.PUSH:  # FFmpeg never reads a reply; the log is all there is.
            stream, name = request.match_info.get("stream", ""), request.match_info["name"]
            log.warning("refused %r with %d: %s", f"{stream}/{name}", problem.status, problem)
    if route.access is Access.PLAY:
        response.headers[hdrs.VARY] = hdrs.ORIGIN
        if origin := access.allowed_origin(request):
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
    return response
