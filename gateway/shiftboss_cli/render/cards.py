"""Formats a board card: its column, its blockers, and its history."""

from collections.abc import Sequence

import click

from shiftboss.scheduler.v1.board_pb2 import Card
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss.scheduler.v1.task_pb2 import TaskState
from shiftboss_cli.render.output import local_time, remark, styled
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_cli.render.tasks import ACTORS
from shiftboss_common.text.plain import counted, enum_word, listing


def column_word(column: Column.ValueType) -> str:
    return enum_word(Column, column)


def describe_delays(card: Card) -> str:
    """Return "deferred 3 times, blocked 1 time", or "" if neither has happened."""
    counts = {"deferred": card.deferral_count, "blocked": card.blocked_count}
    text = ", ".join(f"{what} {counted(n, 'time')}" for what, n in counts.items() if n)
    return f"put off again and again: {text}" if card.chronic else text


def blocked_by(blockers: Sequence[str]) -> str:
    return "blocked by " + listing(f'"{text}"' for text in blockers) if blockers else ""


def print_card(card: Card) -> None:
    click.echo(styled(f"Task {card.task}: {card.title}", bold=True))
    print_facts(
        {
            "Column": column_word(card.column),
            "State": enum_word(TaskState, card.state),
            "Blockers": "\n".join(card.blockers),
            "History": Cell(describe_delays(card), "red" if card.chronic else None),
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
