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
    conditions = [f"{name} = :{name}" for name in values]
    if request.directory:
        if not posixpath.isabs(request.directory):
            raise InvalidArgument("The directory is relative; give its absolute path.")
        values["top"] = posixpath.normpath(request.directory).rstrip("/") + "/"
        conditions.append("instr(directory || '/', :top) = 1 AND directory != ''")
    return conditions, values


def time_range(request: Request) -> tuple[int, int]:
    """Return the first microsecond of the range, and the first after it."""
    start = micros(request.start_time) if request.HasField("start_time") else EARLIEST
    end = micros(request.end_time) if request.HasField("end_time") else LATEST
    if end < start:
        raise InvalidArgument("The time range ends before it starts; swap its two ends.")
    return start, end
