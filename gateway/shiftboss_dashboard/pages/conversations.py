"""A conversation's timeline: its first page, further pages, and the stream of changes."""

from functools import partial

from google.protobuf import json_format
from starlette.responses import RedirectResponse, Response

from shiftboss.chat.v1 import chat_pb2 as pb
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_dashboard.event_stream import EventStream, Push
from shiftboss_dashboard.formatting import conversation_page
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.rendering import output
from shiftboss_dashboard.rendering.items import all_to_html, tail_to_html, to_html
from shiftboss_dashboard.rendering.threads import render_in_thread
from shiftboss_gateway.failures import Failure
from shiftboss_gateway.responses import json_line, json_response

_PAGE_ITEMS = 100
_DIRECTIONS = {"before": pb.DIRECTION_BEFORE, "after": pb.DIRECTION_AFTER}


async def show(page_request: PageRequest) -> Response:
    """Show an imported conversation. A task's conversation redirects to the task's page."""
    request = pb.GetConversationRequest(id=page_request.id)
    try:
        conversation = await page_request.services.chat.GetConversation(request)
    except Failure as failure:
        if failure.status != "NOT_FOUND":
            raise
        # An imported conversation links to its parent and subagents, whether they are here or not.
        return page_request.page("not_imported", {"id": page_request.id}, 404)
    if conversation.task:
        query = page_request.http.url.query
        return RedirectResponse(f"{conversation_page(conversation)}?{query}".rstrip("?"))
    timeline = await first_page(page_request, conversation.id)
    return page_request.page("conversation", {"conversation": conversation, **timeline})


async def first_page(page_request: PageRequest, id: str) -> Context:
    try:
        page = await _page(page_request, pb.ListItemsRequest(conversation_id=id))
    except Failure as failure:
        if failure.status != "UNAVAILABLE":
            raise
        # Show an empty timeline. The page's script retries until chat is back.
        page = {"html": "", "epoch": 0, "hasOlder": False, "revision": 0}
    return {"conversation_id": id, "timeline": page}


async def items(page_request: PageRequest) -> Response:
    if page_request.wants_events:
        return EventStream(
            page_request.dependencies,
            partial(_follow, page_request, page_request.int_param("revision")),
        )
    request = pb.ListItemsRequest(
        conversation_id=page_request.id, epoch=page_request.int_param("epoch")
    )
    if page_request.param("around"):
        page = await _around(page_request, request, page_request.int_param("around"))
        return json_response(json_line(await _rendered(page_request, page)))
    for name, direction in _DIRECTIONS.items():
        if page_request.param(name):
            request.direction, request.seq = direction, page_request.int_param(name)
    return json_response(json_line(await _page(page_request, request)))


async def item(page_request: PageRequest) -> Response:
    """Return one item's HTML, expanded and untruncated."""
    request = pb.ReadItemRequest(conversation_id=page_request.id, id=page_request.param("id"))
    pieces = [piece.json async for piece in page_request.services.chat.ReadItem(request)]

    def render() -> bytes:
        whole = json_format.Parse("".join(pieces), Item(), ignore_unknown_fields=True)
        return json_line({"html": to_html(whole, page_request.param("query"), opened=True)})

    return json_response(await render_in_thread(render))


async def _page(page_request: PageRequest, request: pb.ListItemsRequest) -> Context:
    request.page_size = _PAGE_ITEMS
    page = await _list(page_request, request)
    return await _rendered(page_request, page, from_end=not request.direction)


async def _around(
    page_request: PageRequest, request: pb.ListItemsRequest, seq: int
) -> pb.ListItemsResponse:
    """Return the item with this seq, between half a page of older and of newer ones."""
    request.page_size = _PAGE_ITEMS // 2
    request.direction, request.seq = pb.DIRECTION_BEFORE, seq + 1
    page = await _list(page_request, request)
    if not page.has_newer:
        return page
    request.direction, request.seq, request.epoch = pb.DIRECTION_AFTER, seq, page.epoch
    newer = await _list(page_request, request)
    if newer.cursor_reset:
        return newer
    page.items.extend(newer.items)
    page.has_newer = newer.has_newer
    return page


async def _list(page_request: PageRequest, request: pb.ListItemsRequest) -> pb.ListItemsResponse:
    """Return a page, without the far end of one that has more output than is quick to show."""
    try:
        page: pb.ListItemsResponse = await page_request.services.chat.ListItems(request)
    except Failure as failure:
        if failure.status != "NOT_FOUND":
            raise
        # A new task's conversation is created shortly after the task.
        return pb.ListItemsResponse()
    if request.direction == pb.DIRECTION_AFTER and not page.cursor_reset:
        kept = len(output.enough(page.items))
        page.has_newer |= kept < len(page.items)
        del page.items[kept:]
    else:
        dropped = len(page.items) - len(output.enough(reversed(page.items)))
        page.has_older |= dropped > 0
        del page.items[:dropped]
    return page


async def _rendered(
    page_request: PageRequest, page: pb.ListItemsResponse, *, from_end: bool = False
) -> Context:
    query = page_request.param("query")
    render = tail_to_html if from_end and not query else partial(all_to_html, query=query)
    return {
        "html": await render_in_thread(render, page.items),
        "epoch": page.epoch,
        "hasOlder": page.has_older,
        "hasNewer": page.has_newer,
        "cursorReset": page.cursor_reset,
        "revision": page.revision,
    }


async def _follow(page_request: PageRequest, revision: int, push: Push) -> None:
    request = pb.WatchItemsRequest(conversation_id=page_request.id, after_revision=revision or None)
    async for batch in page_request.services.chat.WatchItems(request):
        html = await render_in_thread(all_to_html, batch.items, page_request.param("query"))
        place = {"epoch": batch.epoch, "revision": batch.revision, "caughtUp": batch.caught_up}
        await push(json_line({"html": html, **place}))
