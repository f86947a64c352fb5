"""The dashboard's routes, response headers and error pages."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.rpc.request_ids import log_hint
from shiftboss_dashboard.dependencies import Dependencies
from shiftboss_dashboard.feeds import Feeds
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.pages import (
    board,
    compare,
    conversations,
    desktops,
    login,
    overview,
    review,
    reviews,
    rules,
    schedules,
    search,
    settings,
    sources,
    task,
    tasks,
    templates,
    turns,
)
from shiftboss_gateway.failures import Failure, from_error, no_route, wrong_method

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data: blob:",  # noVNC draws through data:, and thumbnails are blobs.
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}
_FILE_PATHS = ("/static/", "/novnc/")


def build_pages(dependencies: Dependencies) -> ASGIApp:
    routes: list[BaseRoute] = [
        _route("/", overview.show),
        _route("/tasks", tasks.show),
        _route("/tasks/{id}", task.show),
        _route("/tasks/{id}/diff", review.show),
        _route("/tasks/{id}/compare", compare.show),
        _route("/tasks/{id}/turns", turns.show),
        _route("/review", reviews.show),
        _route("/sources", sources.show_all),
        _route("/sources/{id}", sources.show_one),
        _route("/schedules", schedules.show_all),
        _route("/schedules/{id}", schedules.show_one),
        _route("/templates", templates.show),
        _route("/board", board.show),
        _route("/board/{id}", board.show_card),
        _route("/conversations/{id}", conversations.show),
        _route("/conversations/{id}/items", conversations.items),
        _route("/conversations/{id}/item", conversations.item),
        _route("/search", search.show),
        _route("/desktops", desktops.show_all),
        _route("/desktops/{id}", desktops.show_one),
        _route("/desktops/{id}/thumbnail", desktops.thumbnail),
        _route("/novnc/{path:path}", desktops.novnc_file),
        _route("/settings", settings.show),
        _route("/workspaces/{id}/rules/confirm", rules.confirm),
        _route("/passkeys/new", rules.enrol),
        _route("/login", login.log_in, "POST"),
        _route("/logout", login.log_out, "POST"),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    kinds = (Failure, ShiftbossError, HTTPException, Exception)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(kinds, _error_response))
    app.router.redirect_slashes = False
    app.state.dependencies = dependencies
    app.state.feeds = Feeds()

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def add_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Browsers revalidate static files, so that an upgrade never mixes versions.
                cache_control = "no-cache" if scope["path"].startswith(_FILE_PATHS) else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "cache-control": cache_control})
            await send(message)

        await app(scope, receive, add_headers)

    return with_headers


def _route(path: str, answer: Callable[[PageRequest], Awaitable[Response]], *methods: str) -> Route:
    async def endpoint(request: Request) -> Response:
        return await answer(PageRequest(request))

    return Route(path, endpoint, methods=["GET", *methods])


async def _error_response(request: Request, error: Exception) -> Response:
    failure = _as_failure(request, error)
    if "text/html" not in request.headers.get("accept", ""):
        return failure.response()
    if failure.status == "UNAUTHENTICATED":
        return login.unauthenticated(PageRequest(request), failure)
    return PageRequest(request).page("failure", {"failure": failure}, failure.code)


def _as_failure(request: Request, error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case ShiftbossError():
            return from_error(error)
        case HTTPException(status_code=405):
            return wrong_method(request.method, request.scope["path"], ["GET"])
        case HTTPException():
            return no_route(request.method, request.scope["path"])
    return Failure("INTERNAL", f"The page could not be drawn; {log_hint()}")
