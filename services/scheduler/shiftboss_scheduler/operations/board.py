"""Reading cards and their ledgers."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from google.protobuf.message import Message
from sqlalchemy import Connection

from shiftboss.scheduler.v1 import board_pb2 as pb
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change.cards import task_with_card
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import cards, workspaces

M = TypeVar("M", bound=Message)

_LEDGER_ROWS = 64
_MAX_PAGE_BYTES = 2 << 20


def whole_card(tx: Transaction, id: str) -> pb.Card:
    moves = page_of_moves(tx, pb.ListCardMovesRequest(task=id))
    sets = page_of_blocker_sets(tx, pb.ListBlockerSetsRequest(task=id))
    card = cards.get(tx.db, id)
    card.moves.extend(moves.moves)
    card.blocker_sets.extend(sets.blocker_sets)
    card.moves_page_token = moves.next_page_token
    card.blocker_sets_page_token = sets.next_page_token
    return card


def page_of_cards(tx: Transaction, request: pb.ListCardsRequest) -> pb.ListCardsResponse:
    size = requests.page_size(request.page_size)
    filters = (request.workspace, request.column, request.chronic, request.show_archived)
    scope = ("cards", request.newest_first, request.unfinished_first, filters)
    was_ended, past = requests.read_page_token(request.page_token, [int, int], scope) or [0, None]
    found: list[pb.Card] = []
    for ended in (False, True)[was_ended:] if request.unfinished_first else (None,):
        found += cards.page(tx.db, request, ended=ended, past=past, size=size + 1 - len(found))
        past = None
    if request.workspace and not found:
        # A mistyped name must give an error, not an empty list.
        workspaces.get_workspace(tx.db, request.workspace)
    rows = (([int(card.state in ENDED), int(card.task)], card) for card in found)
    page, token = _cut(rows, size, scope)
    total = cards.count(tx.db, request)
    return pb.ListCardsResponse(cards=page, next_page_token=token, total_size=total)


def page_of_moves(tx: Transaction, request: pb.ListCardMovesRequest) -> pb.ListCardMovesResponse:
    page, token = _page_of_ledger(tx, request, "moves", cards.moves)
    return pb.ListCardMovesResponse(moves=page, next_page_token=token)


def page_of_blocker_sets(
    tx: Transaction, request: pb.ListBlockerSetsRequest
) -> pb.ListBlockerSetsResponse:
    page, token = _page_of_ledger(tx, request, "blockers", cards.blocker_sets)
    return pb.ListBlockerSetsResponse(blocker_sets=page, next_page_token=token)


def _page_of_ledger(
    tx: Transaction,
    request: pb.ListCardMovesRequest | pb.ListBlockerSetsRequest,
    name: str,
    read: Callable[[Connection, str, int | None, int], Iterable[tuple[int, M]]],
) -> tuple[list[M], str]:
    size = requests.page_size(request.page_size, default=_LEDGER_ROWS)
    id = task_with_card(tx, request.task).id
    [past] = requests.read_page_token(request.page_token, [int], (name, id)) or [None]
    rows = (([position], row) for position, row in read(tx.db, id, past, size + 1))
    return _cut(rows, size, (name, id))


def _cut(rows: Iterable[tuple[list[int], M]], size: int, scope: object) -> tuple[list[M], str]:
    """Return the rows that fit a page, and a token if any is left."""
    page: list[M] = []
    last, room = list[int](), _MAX_PAGE_BYTES
    for position, row in rows:
        if len(page) == size or room < 0:
            return page, requests.write_page_token(last, scope)
        page.append(row)
        last, room = position, room - row.ByteSize()
    return page, ""
