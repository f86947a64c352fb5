"""The board, and one card with its history."""

import asyncio

from starlette.responses import Response

from shiftboss.scheduler.v1 import board_pb2 as pb
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss.scheduler.v1.workspaces_pb2 import ListWorkspacesRequest
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import suggestion
from shiftboss_dashboard import regions
from shiftboss_dashboard.formatting import COLUMNS
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages.task import this_task
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import list_all

_CARDS_BESIDE_OTHERS = 20
_CARDS_ALONE = 100
_NEWEST_FIRST = ("now", "done")


async def show(page_request: PageRequest) -> Response:
    return await live_page(page_request, "board", _BOARD)


async def show_card(page_request: PageRequest) -> Response:
    return await live_page(page_request, "card", _CARD)


async def _columns(page_request: PageRequest) -> Context:
    if (only := page_request.param("column")) and only not in COLUMNS:
        raise InvalidArgument(f"There is no such column; {suggestion(only, COLUMNS)}")
    names = [only] if only else COLUMNS
    pages = await asyncio.gather(*(_column(page_request, name, alone=bool(only)) for name in names))
    services = page_request.services
    spaces = await list_all(
        services.workspaces.ListWorkspaces, ListWorkspacesRequest(), "workspaces"
    )
    asked = pb.ListCardsRequest(
        workspace=page_request.param("workspace"), chronic=True, show_archived=True, page_size=1
    )
    return {
        "columns": dict(zip(names, pages, strict=True)),
        "workspaces": [space.id for space in spaces],
        "chronic_count": (await services.board.ListCards(asked)).total_size,
    }


async def _column(page_request: PageRequest, name: str, *, alone: bool) -> pb.ListCardsResponse:
    request = pb.ListCardsRequest(
        column=Column.Value(f"COLUMN_{name.upper()}"),
        workspace=page_request.param("workspace"),
        chronic=bool(page_request.param("chronic")),
        newest_first=name in _NEWEST_FIRST,
        unfinished_first=name == "now",
        show_archived=True,
        page_size=_CARDS_ALONE if alone else _CARDS_BESIDE_OTHERS,
        page_token=page_request.param("page") if alone else "",
    )
    return await page_request.services.board.ListCards(request)


async def _history(page_request: PageRequest) -> Context:
    board, id = page_request.services.board, page_request.id
    card, moves, sets = await asyncio.gather(
        board.GetCard(pb.GetCardRequest(task=id)),
        board.ListCardMoves(
            pb.ListCardMovesRequest(task=id, page_token=page_request.param("moves"))
        ),
        board.ListBlockerSets(
            pb.ListBlockerSetsRequest(task=id, page_token=page_request.param("sets"))
        ),
    )
    return {"card": card, "moves": moves, "sets": sets}


_BOARD = (Region(("board-filters", "board-columns"), _columns, (regions.tasks,)),)
_CARD = (Region(("card-head", "card-history"), _history, (this_task,)),)
