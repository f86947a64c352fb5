"""A conversation's timeline: its first page, further pages, and the stream of changes."""

from functools import partial

from google.protobuf import json_format
from starlette.responses import RedirectResponse, Response

from shiftboss.chat.v1 import chat_pb2 as pb
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.pushing import Events, Push
from shiftboss_dashboard.rendering import items as drawing
from shiftboss_dashboard.rendering.threads import draw_aside
from shiftboss_dashboard.words import conversation_page
from shiftboss_gateway.failures import Failure
from shiftboss_gateway.responses import json_line, json_response

_PAGE_ITEMS = 100
_DIRECTIONS = {"before": pb.DIRECTION_BEFORE, "after": pb.DIRECTION_AFTER}


async def show(visit: Visit) -> Response:
    """Show an imported conversation. A task's conversation redirects to the task's page."""
    request = pb.GetConversationRequest(id=visit.id)
    conversation = await visit.services.chat.GetConversation(request)
    if conversation.task:
        query = visit.request.url.query
        return RedirectResponse(f"{conversation_page(conversation)}?{query}".rstrip("?"))
    timeline = await first_page(visit, conversation.id)
    return visit.page("conversation", {"conversation": conversation, **timeline})


async def first_page(visit: Visit, id: str) -> Context:
    try:
        page = await _page(visit, pb.ListItemsRequest(conversation_id=id))
    except Failure as failure:
        if failure.status != "UNAVAILABLE":
            raise
        # Show an empty timeline. The page's script retries until chat is back.
        page = {"html": "", "epoch": 0, "hasOlder": False, "revision": 0}
    return {"conversation_id": id, "timeline": page}


async def items(visit: Visit) -> Response:
    if visit.wants_events:
        return Events(visit.front, partial(_follow, visit, visit.number("revision")))
    request = pb.ListItemsRequest(conversation_id=visit.id, epoch=visit.number("epoch"))
    for name, direction in _DIRECTIONS.items():
        if visit.text(name):
            request.direction, request.seq = direction, visit.number(name)
    return json_response(json_line(await _page(visit, request)))


async def item(visit: Visit) -> Response:
    """Return one item's HTML, expanded and untruncated."""
    request = pb.ReadItemRequest(conversation_id=visit.id, id=visit.text("id"))
    pieces = [piece.json async for piece in visit.services.chat.ReadItem(request)]

    def draw() -> bytes:
        whole = json_format.Parse("".join(pieces), Item(), ignore_unknown_fields=True)
        return json_line({"html": drawing.to_html(whole, visit.text("query"), opened=True)})

    return json_response(await draw_aside(draw))


async def _page(visit: Visit, request: pb.ListItemsRequest) -> Context:
    request.page_size = _PAGE_ITEMS
    try:
        page = await visit.services.chat.ListItems(request)
    except Failure as failure:
        if failure.status != "NOT_FOUND":
            raise
        # A new task's conversation is created shortly after the task.
        page = pb.ListItemsResponse()
    return {
        "html": await draw_aside(drawing.all_to_html, page.items, visit.text("query")),
        "epoch": page.epoch,
        "hasOlder": page.has_older,
        "hasNewer": page.has_newer,
        "cursorReset": page.cursor_reset,
        "revision": page.revision,
    }


async def _follow(visit: Visit, revision: int, push: Push) -> None:
    request = pb.WatchItemsRequest(conversation_id=visit.id, after_revision=revision or None)
    async for batch in visit.services.chat.WatchItems(request):
        html = await draw_aside(drawing.all_to_html, batch.items, visit.text("query"))
        place = {"epoch": batch.epoch, "revision": batch.revision, "caughtUp": batch.caught_up}
        await push({"html": html, **place})
