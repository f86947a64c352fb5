from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.board_pb2 import (
    Card,
    EditBlockersRequest,
    GetCardRequest,
    ListCardsRequest,
    UpdateCardRequest,
)
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE, COLUMN_NEXT, COLUMN_NOW
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_QUEUED
from shiftboss_cli.actions.board import add_older_rows, every_card, print_columns
from shiftboss_cli.args.options import (
    TEXT,
    json_option,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
)
from shiftboss_cli.render.cards import blocked_by, column_word, describe_delays, print_card
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import describe_status
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY
from shiftboss_common.errors import NotFound


@subcommand("move", "shiftboss board move 7 later")
@click.argument("id", type=TEXT)
@click.argument("column", type=TEXT)
@pass_client
def move(client: Client, id: str, column: str) -> None:
    """Move a card to now, next, later, future, awaiting or done.

    A queued task starts only from now or next. A move stops nothing that runs.
    """
    target = read_flag("COLUMN", values.column, column)
    before, word = _card(client, id), column_word(target)
    news = "is already in {}; nothing changed" if before.column == target else "moved to {}"
    _change(client, id, news.format(word), column=target)


@subcommand("block", 'shiftboss board block 7 "needs the API key"')
@click.argument("id", type=TEXT)
@click.argument("blockers", type=TEXT, nargs=-1, required=True, metavar="BLOCKER...")
@click.option("--replace", is_flag=True, help="Drop the blockers that it has.")
@pass_client
def block(client: Client, id: str, blockers: tuple[str, ...], replace: bool) -> None:
    """Add blockers to a card. A queued task that has one does not start."""
    added = [read_flag("BLOCKER", _blocker, text) for text in blockers]
    if replace:
        _change(client, id, blockers=added)
    else:
        _report(client, client.board.EditBlockers(EditBlockersRequest(task=id, add=added)))


@subcommand("unblock", "shiftboss board unblock 7")
@click.argument("id", type=TEXT)
@click.argument("blockers", type=TEXT, nargs=-1, metavar="[BLOCKER]...")
@pass_client
def unblock(client: Client, id: str, blockers: tuple[str, ...]) -> None:
    """Remove these blockers from a card, or all of them."""
    card = _card(client, id)
    present = {text.casefold() for text in card.blockers}
    for text in blockers:
        if text.strip().casefold() not in present:
            has = blocked_by(card.blockers) or "not blocked"
            raise NotFound(f'Task {card.task} has no blocker "{text}"; it is {has}.')
    request = EditBlockersRequest(task=id, remove=blockers or card.blockers)
    _report(client, client.board.EditBlockers(request))


@subcommand("show", "shiftboss board show 7")
@click.argument("id", type=TEXT)
@click.option("-a", "--all", "whole", is_flag=True, help="Go back past the newest 64 of each.")
@pass_client
def show(client: Client, id: str, whole: bool) -> None:
    """Show a card, and who moved and blocked it when."""
    card = _card(client, id)
    if whole:
        add_older_rows(client, card)
    if wants_json():
        print_json(card)
    else:
        print_card(card)


@json_option
@click.group(
    "board",
    commands=[move, block, unblock, show],
    invoke_without_command=True,
    epilog="\b\nExample:\n  shiftboss board\n  shiftboss board move 7 later",
)
@click.option("-w", "--workspace", type=TEXT, metavar="NAME", help="Only this workspace's cards.")
@click.option("--column", type=TEXT, metavar="NAME", help="Only this column.")
@click.option("--chronic", is_flag=True, help="Only what is put off again and again.")
@click.option("-a", "--all", "whole", is_flag=True, help="List every card.")
@pass_client
def command(
    client: Client, workspace: str | None, column: str | None, chronic: bool, whole: bool
) -> None:
    """Show the board, move a card, or block it.

    Lists up to 10 cards of each column, and up to 10 more that are put off again and again. With
    --json it prints what --all would, oldest first.
    """
    if name := click.get_current_context().invoked_subcommand:
        if workspace or column or chronic or whole:
            raise click.UsageError(f"Flags before `{name}` are for the list; leave them out.")
        return
    filters = ListCardsRequest(workspace=workspace or "", chronic=chronic, show_archived=True)
    if column is not None:
        filters.column = read_flag("--column", values.column, column)
    if wants_json():
        print_json(every_card(client, filters))
    else:
        print_columns(client, filters, whole=whole)


def _card(client: Client, id: str) -> Card:
    return client.board.GetCard(GetCardRequest(task=id))


def _blocker(value: object) -> str:
    if not values.text(value).strip():
        raise ValueError("it is empty; say what stands in the way")
    return values.text(value)


def _change(client: Client, id: str, news: str = "", **fields: Any) -> None:
    request = UpdateCardRequest(card=Card(task=id, **fields), update_mask=FieldMask(paths=fields))
    _report(client, client.board.UpdateCard(request), news)


def _report(client: Client, card: Card, news: str = "") -> None:
    if wants_json():
        print_json(card)
        return
    remark(f"Task {card.task} {news or 'is ' + (blocked_by(card.blockers) or 'not blocked')}.")
    if consequence := _consequence(client, card):
        remark(full_stop(consequence))
    if card.chronic:
        remark(f"It is {describe_delays(card)}.")


def _consequence(client: Client, card: Card) -> str:
    held = card.blockers or card.column not in (COLUMN_NOW, COLUMN_NEXT)
    if card.state in ENDED:
        return ""
    if card.state == TASK_STATE_QUEUED and card.column == COLUMN_DONE:
        return f"It stays queued, and does not start; `shiftboss cancel {card.task}` ends it"
    if card.state in UNDER_WAY and held:
        return f"It goes on running; `shiftboss pause {card.task}` stops it for now"
    return f"It {describe_status(get_task(client, card.task))}"
