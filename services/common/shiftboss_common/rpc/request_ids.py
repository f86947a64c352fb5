"""The id that traces one request through every service and its log.

It is not the API's `request_id` field, which makes a retry idempotent.
"""

import os
import re
from contextvars import ContextVar

REQUEST_ID_KEY = "x-request-id"  # The name of both the HTTP header and the gRPC metadata.

_WELL_FORMED = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_current: ContextVar[str] = ContextVar("request_id", default="")


def new_request_id() -> str:
    return os.urandom(8).hex()


def set_request_id(offered: str) -> str:
    """Set and return the request id of this asyncio task and of the tasks that it starts.

    The id is `offered` if that is well formed, and otherwise a new one.
    """
    id = offered if _WELL_FORMED.fullmatch(offered) else new_request_id()
    _current.set(id)
    return id


def current_request_id() -> str:
    """Return the id of the request that is being served. Background work has none."""
    return _current.get()


def log_hint(whose: str = "the server's") -> str:
    """Return the end of an internal error's message, which points to the log."""
    id = _current.get()
    return f"{whose} log has the cause{f', under the request id {id}' if id else ''}."
