"""Search across all conversations. With no query, the page lists the conversations."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Any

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
_TITLES = 5  # How many matching titles are shown above the hits.
_FILTERS = ("directory", "agent", "machine", "kind", "also", "since", "until")


async def show(page_request: PageRequest) -> Response:
    asked = {name: page_request.param(name) for name in ("query", "regex", *_FILTERS, "offset")}
    if not asked["query"]:
        asked["query"], asked["also"] = asked["also"], ""
    context = {
        "asked": asked,
        "filtered": any(asked[name] for name in _FILTERS),
        "kinds": [_COMMANDS, *_KINDS],
        "problem": "",
        "found": None,
        "listed": None,
    }
    try:
        return page_request.page("search", {**context, **await _results(page_request, asked)})
    except (Failure, InvalidArgument) as refusal:
        if refusal.status != "INVALID_ARGUMENT":
            raise
        return page_request.page("search", {**context, "problem": str(refusal)}, 400)


async def _results(page_request: PageRequest, asked: Mapping[str, str]) -> Context:
    chat, query, kind = page_request.services.chat, asked["query"], asked["kind"]
    paging: dict[str, Any] = {"page_size": 50, "page_token": page_request.param("page")}
    filters = _conversation_filters(page_request)
    if not query and kind:
        raise InvalidArgument("Kind narrows a search for text; type the text, or choose Any.")
    if not query or page_request.param("titles"):
        listing = ListConversationsRequest(title_contains=query, **filters | paging)
        return {"listed": await chat.ListConversations(listing)}

    request = SearchItemsRequest(query=query, commands_only=kind == _COMMANDS, **filters | paging)
    request.regex = bool(asked["regex"])
    request.and_queries.extend(filter(None, [asked["also"]]))
    if kind in _KINDS:
        request.kinds.append(_KINDS[kind])
    elif kind not in ("", _COMMANDS):
        raise InvalidArgument(f"There is no such kind of item; {suggestion(kind, _KINDS)}")
    found: dict[str, object] = {"found": await chat.SearchItems(request)}
    # A title is not an item, and is matched only literally.
    if not (kind or asked["also"] or request.page_token or request.regex):
        listing = ListConversationsRequest(title_contains=query, page_size=_TITLES, **filters)
        found["listed"] = await chat.ListConversations(listing)
    return found


def _conversation_filters(page_request: PageRequest) -> dict[str, Any]:
    filters: dict[str, Any] = {
        name: page_request.param(name).strip() for name in ("directory", "agent", "machine")
    }
    if page_request.param("since"):
        filters["start_time"] = _midnight(page_request, "since")
    if page_request.param("until"):
        filters["end_time"] = _midnight(page_request, "until", days_later=1)
    return filters


def _midnight(page_request: PageRequest, name: str, days_later: int = 0) -> Timestamp:
    """Return the start of the day in parameter `name`. `offset` is in minutes ahead of UTC."""
    try:
        day = date.fromisoformat(page_request.param(name)) + timedelta(days=days_later)
        zone = timezone(timedelta(minutes=int(page_request.param("offset") or 0)))
        return to_timestamp(datetime.combine(day, time(), zone).astimezone(UTC))
    except (ValueError, OverflowError):
        raise InvalidArgument(f"{name} is not a date; write it like 2027-01-14.") from None
