"""Gives each HTTP request an id, returns the id in a header, and logs the response's status."""

import logging
from http import HTTPStatus
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftboss_common.logs import log
from shiftboss_common.rpc.request_ids import REQUEST_ID_KEY, set_request_id
from shiftboss_common.text.plain import one_line

_FIRST_MESSAGES = ("http.response.start", "websocket.accept", "websocket.http.response.start")


def with_request_ids(app: ASGIApp) -> ASGIApp:
    async def identified(scope: Scope, receive: Receive, send: Send) -> None:
        id = set_request_id(Headers(scope=scope).get(REQUEST_ID_KEY, ""))

        async def add_id(message: Message) -> None:
            if message["type"] in _FIRST_MESSAGES:
                headers = [*message.get("headers", ()), (REQUEST_ID_KEY.encode(), id.encode())]
                message = {**message, "headers": headers}
                _log_response(scope, message.get("status", HTTPStatus.SWITCHING_PROTOCOLS.value))
            await send(message)

        await app(scope, receive, add_id)

    return identified


def _log_response(scope: Scope, status: int) -> None:
    """Log a response. The query string is omitted: it can hold a log-in code or search terms."""
    method, failed = scope.get("method", "GET"), status >= HTTPStatus.BAD_REQUEST
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        level = logging.WARNING
    else:
        level = logging.INFO if failed or method not in ("GET", "HEAD") else logging.DEBUG
    if log.isEnabledFor(level):
        facts: dict[str, Any] = {
            "method": one_line(method, 20),
            "path": one_line(scope["path"], 200),
        }
        log.log(level, "request failed" if failed else "request", **facts, status=status)
