"""Deletes the cookies of Shiftboss 0.1.0: they hold a token, and go to every port of the host."""

import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import Message, Send

# Any port number matches, since the server's port may have changed.
_NAME = re.compile(r"shiftboss(-[0-9]{1,5})?")


def deleting_old_cookies(request: HTTPConnection, send: Send) -> Send:
    """Return a `send` whose response expires each such cookie that came with the request."""
    names = [name for name in request.cookies if _NAME.fullmatch(name)]

    async def send_deletions(message: Message) -> None:
        if message["type"] == "http.response.start":
            for name in names:
                MutableHeaders(scope=message).append("set-cookie", f"{name}=; Max-Age=0; Path=/")
        await send(message)

    return send_deletions if names else send
