"""Reads the board's cards and their history, and prints its columns."""

from shiftboss.scheduler.v1.board_pb2 import (
    Card,
    ListBlockerSetsRequest,
    ListCardMovesRequest,
    ListCardsRequest,
    ListCardsResponse,
)
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE, COLUMN_NOW, Column
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.cards import blocked_by, column_word, describe_delays
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_cli.render.tasks import state_cell
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts import values

_SHOWN = 10
_NEWEST_FIRST = (COLUMN_NOW, COLUMN_DONE)


def every_card(client: Client, filters: ListCardsRequest) -> ListCardsResponse:
    found = [card for page in pages(client.board.ListCards, filters) for card in page.cards]
    return ListCardsResponse(cards=found, total_size=len(found))


def add_older_rows(client: Client, card: Card) -> None:
    if token := card.moves_page_token:
        moves = ListCardMovesRequest(task=card.task, page_token=token)
        for page in pages(client.board.ListCardMoves, moves):
            card.moves.extend(page.moves)
    if token := card.blocker_sets_page_token:
        sets = ListBlockerSetsRequest(task=card.task, page_token=token)
        for older in pages(client.board.ListBlockerSets, sets):
            card.blocker_sets.extend(older.blocker_sets)
    card.moves_page_token = card.blocker_sets_page_token = ""


def print_columns(client: Client, filters: ListCardsRequest, *, whole: bool) -> None:
    rows: list[list[str | Cell]] = []
    left_out = 0
    for column in [filters.column] if filters.column else values.COLUMNS.values():
        found = _column(client, filters, column, whole=whole)
        left_out += found.total_size - len(found.cards)
        label = f"{column_word(column)} ({found.total_size:,})"
        rows += [[label * (n == 0), *_cells(card)] for n, card in enumerate(found.cards)]
        rows += [] if found.cards else [[label, "", "", "", ""]]
    if not any(row[1] for row in rows):
        narrowed = filters.column or filters.chronic or filters.workspace
        remark("No card matches." if narrowed else "No cards yet. Each task that you run gets one.")
        return
    print_table(["COLUMN", "ID", "STATE", "TITLE", "NOTE"], rows, cut=["TITLE"], wrap="NOTE")
    if left_out:
        remark(f"{left_out:,} more; add --all to list them.")


def _column(
    client: Client, filters: ListCardsRequest, column: Column.ValueType, *, whole: bool
) -> ListCardsResponse:
    request = ListCardsRequest()
    request.CopyFrom(filters)
    request.column, request.newest_first = column, column in _NEWEST_FIRST
    request.unfinished_first = column == COLUMN_NOW
    if whole:
        return every_card(client, request)
    request.page_size = _SHOWN
    page = client.board.ListCards(request)
    if page.next_page_token and not request.chronic:  # Show chronic cards even in a long column.
        request.chronic, shown = True, {card.task for card in page.cards}
        page.cards.extend(c for c in client.board.ListCards(request).cards if c.task not in shown)
    return page


def _cells(card: Card) -> list[str | Cell]:
    note = "; ".join(filter(None, (describe_delays(card), blocked_by(card.blockers))))
    state = state_cell(Task(state=card.state))
    return [card.task, state, card.title, Cell(note, "red" if card.chronic else None)]
