"""Formats a board card's column, deferrals and blockers."""

from collections.abc import Sequence

from shiftboss.scheduler.v1.board_pb2 import Card
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss_common.text.plain import counted, enum_word, listing


def column_word(column: Column.ValueType) -> str:
    return enum_word(Column, column)


def setbacks(card: Card) -> str:
    """Return "deferred 3 times, blocked 1 time", or "" if neither has happened."""
    counts = {"deferred": card.deferral_count, "blocked": card.blocked_count}
    words = ", ".join(f"{what} {counted(n, 'time')}" for what, n in counts.items() if n)
    return f"put off again and again: {words}" if card.chronic else words


def blocked_by(blockers: Sequence[str]) -> str:
    return "blocked by " + listing(f'"{text}"' for text in blockers) if blockers else ""
