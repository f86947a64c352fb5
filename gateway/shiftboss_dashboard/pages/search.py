"""Search across all conversations. With no query, the page lists the conversations."""

from datetime import UTC, date, datetime, time, timedelta, timezone

from google.protobuf.timestamp_pb2 import Timestamp
from starlette.responses import Response

from shiftboss.chat.v1.chat_pb2 import ListConversationsRequest, SearchItemsRequest
from shiftboss.chat.v1.item_pb2 import ItemKind
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import enum_word, suggestion
from shiftboss_common.times import to_timestamp
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_gateway.failures import Failure

_KINDS = {enum_word(ItemKind, kind): kind for kind in ItemKind.values() if kind}
_COMMANDS = "commands"
_FILTERS = ("directory", "agent", "machine", "kind", "also", "since", "until")


async def show(page_request: PageRequest) -> Response:
    asked = {name: page_request.param(name) for name in ("query", *_FILTERS, "offset")}
    context = {
        "asked": asked,
        "filtered": any(asked[name] for name in _FILTERS),
        "kinds": [_COMMANDS, *_KINDS],
        "problem": "",
    }
    try:
        return page_request.page("search", {**context, **await _results(page_request)})
    except (Failure, InvalidArgument) as refusal:
        if refusal.status != "INVALID_ARGUMENT":
            raise
        return page_request.page("search", {**context, "problem": str(refusal)}, 400)


async def _results(page_request: PageRequest) -> Context:
    request = SearchItemsRequest() if page_request.param("query") else ListConversationsRequest()
    request.page_size, request.page_token = 50, page_request.param("page")
    for name in ("directory", "agent", "machine"):
        setattr(request, name, page_request.param(name).strip())
    if page_request.param("since"):
        request.start_time.CopyFrom(_midnight(page_request, "since"))
    if page_request.param("until"):
        request.end_time.CopyFrom(_midnight(page_request, "until", days_later=1))
    if isinstance(request, ListConversationsRequest):
        return {"page": await page_request.services.chat.ListConversations(request)}

    request.query = page_request.param("query")
    request.and_queries.extend(filter(None, [page_request.param("also")]))
    kind = page_request.param("kind")
    request.commands_only = kind == _COMMANDS
    if kind in _KINDS:
        request.kinds.append(_KINDS[kind])
    elif kind not in ("", _COMMANDS):
        raise InvalidArgument(f"There is no such kind of item; {suggestion(kind, _KINDS)}")
    return {"page": await page_request.services.chat.SearchItems(request)}


def _midnight(page_request: PageRequest, name: str, days_later: int = 0) -> Timestamp:
    """Return the start of the day in parameter `name`. `offset` is in minutes ahead of UTC."""
    try:
        day = date.fromisoformat(page_request.param(name)) + timedelta(days=days_later)
        zone = timezone(timedelta(minutes=int(page_request.param("offset") or 0)))
        return to_timestamp(datetime.combine(day, time(), zone).astimezone(UTC))
    except (ValueError, OverflowError):
        raise InvalidArgument(f"{name} is not a date; write it like 2027-01-14.") from None
