"""The filters on conversations that lists and searches share."""

import posixpath

from shiftboss.chat.v1.chat_pb2 import ListConversationsRequest, SearchItemsRequest
from shiftboss_chat.store.rows import micros
from shiftboss_common.errors import InvalidArgument

EARLIEST, LATEST = -(1 << 62), 1 << 62
Request = ListConversationsRequest | SearchItemsRequest
Values = dict[str, int | str]


def conversation_filter(request: Request) -> tuple[list[str], Values]:
    """Return SQL conditions on `conversations`, and the values of their parameters."""
    values: Values = {
        name: value
        for name in ("agent", "machine", "workspace")
        if (value := getattr(request, name))
    }
    conditions = [f"{name} = :{name} COLLATE NOCASE" for name in values]
    if request.directory:
        condition, values["top"] = _directory_filter(request.directory)
        conditions.append(condition)
    return conditions, values


def _directory_filter(given: str) -> tuple[str, str]:
    # Each machine has its own home folder, so ~/app is looked for under any parent, as app is.
    path = posixpath.normpath(given.removeprefix("~/"))
    if posixpath.isabs(path):
        return "instr(directory || '/', :top) = 1 AND directory != ''", path.rstrip("/") + "/"
    if path.partition("/")[0] in (".", "..", "~"):
        raise InvalidArgument("The directory is relative; give its name or its absolute path.")
    return "instr(lower(directory) || '/', lower(:top)) > 0", f"/{path}/"


def time_range(request: Request) -> tuple[int, int]:
    """Return the first microsecond of the range, and the first after it."""
    start = micros(request.start_time) if request.HasField("start_time") else EARLIEST
    end = micros(request.end_time) if request.HasField("end_time") else LATEST
    if end < start:
        raise InvalidArgument("The time range ends before it starts; swap its two ends.")
    return start, end
