"""The gateway's ASGI application: health, metrics, OpenAPI, and a route for each public RPC."""

import asyncio
import functools
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from shiftboss_common.clock import Clock
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.metrics import Measure
from shiftboss_common.rpc.request_ids import log_hint
from shiftboss_gateway.contracts import Contracts
from shiftboss_gateway.failures import Failure, no_route, wrong_method
from shiftboss_gateway.lingering import LingeringClose
from shiftboss_gateway.openapi import openapi_document
from shiftboss_gateway.proxy import Proxy
from shiftboss_gateway.responses import json_line, json_response
from shiftboss_gateway.routes import Router


def build_app(
    contracts: Contracts,
    link_to: Callable[[str], Link],
    clock: Clock,
    closing: asyncio.Event,
    measure: Measure | None = None,
) -> Starlette:
    """Return the application. Setting `closing` ends its open streams.

    `measure` returns the metrics that belong to no service.
    """
    document = functools.cache(lambda: json_line(openapi_document(contracts)))

    async def openapi(request: Request) -> Response:
        return json_response(document())

    async def metrics(request: Request) -> Response:
        # Imported lazily, since most servers are never scraped.
        from shiftboss_gateway.metrics import scrape

        return await scrape(link_to, measure, request)

    async def attach(socket: WebSocket) -> None:
        # Imported lazily, since few clients attach and an idle server should stay small.
        from shiftboss_gateway import attaching

        await attaching.attach(link_to, socket)

    app = Starlette(
        routes=[
            Route("/healthz", _health),
            Route("/metrics", metrics),
            Route("/openapi.json", openapi),
            WebSocketRoute("/v1/desktops/{id}:attach", attach),
            WebSocketRoute("/{path:path}", _no_socket),
        ],
        middleware=[Middleware(LingeringClose)],
        exception_handlers={405: _only_get, Exception: _internal_error},
    )
    app.router.redirect_slashes = False
    # The RPCs have their own router. Starlette's matches the decoded path, in which a "/" or ":"
    # inside an id would select the wrong route.
    app.router.default = Proxy(Router(contracts.methods), link_to, clock, closing)
    return app


async def _health(request: Request) -> Response:
    return json_response(json_line({"status": "ok"}))


async def _no_socket(socket: WebSocket) -> None:
    await socket.send_denial_response(no_route("WebSocket", socket.scope["path"]).response())


async def _only_get(request: Request, error: Exception) -> Response:
    return wrong_method(request.method, request.scope["path"], ["GET"]).response()


async def _internal_error(request: Request, error: Exception) -> Response:
    message = f"The request failed inside the gateway; {log_hint()}"
    return Failure("INTERNAL", message).response()
