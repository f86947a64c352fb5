"""Prints one card, with its history of moves and blockers."""

import click

from shiftboss.scheduler.v1.board_pb2 import Card, ListBlockerSetsRequest, ListCardMovesRequest
from shiftboss.scheduler.v1.task_pb2 import TaskState
from shiftboss_cli.actions.tasks import ACTORS
from shiftboss_cli.client.client import Client, pages
from shiftboss_cli.render.cards import column_word, setbacks
from shiftboss_cli.render.output import local_time, remark, styled
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_common.text.plain import enum_word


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


def print_card(card: Card) -> None:
    click.echo(styled(f"Task {card.task}: {card.title}", bold=True))
    print_facts(
        {
            "Column": column_word(card.column),
            "State": enum_word(TaskState, card.state),
            "Blockers": "\n".join(card.blockers),
            "History": Cell(setbacks(card), "red" if card.chronic else None),
        }
    )
    moves = [
        [
            local_time(move.create_time),
            ACTORS.get(move.actor, "someone"),
            column_word(move.from_column),
            column_word(move.to_column),
        ]
        for move in card.moves
    ]
    sets = [
        [local_time(s.create_time), ACTORS.get(s.actor, "someone"), "; ".join(s.blockers) or "none"]
        for s in card.blocker_sets
    ]
    for headers, rows in (
        (["MOVED", "BY", "FROM", "TO"], moves),
        (["RECORDED", "BY", "BLOCKERS"], sets),
    ):
        if rows:
            click.echo()
            print_table(headers, rows, wrap="BLOCKERS")
    if card.moves_page_token or card.blocker_sets_page_token:
        remark(f"There is more; `shiftboss board show {card.task} --all` lists it.")
