"""The options that narrow `find` and `conversation list` to some conversations."""

import contextlib
import os
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any, TypeVar

import click
from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss_cli.args.options import TEXT
from shiftboss_common.text.units import parse_duration
from shiftboss_common.times import to_timestamp

F = TypeVar("F", bound=Callable[..., Any])


class _When(click.ParamType[Timestamp]):
    """A duration ago, or a local date or time. A range that ends with a date includes that day."""

    name = "when"

    def __init__(self, *, ends: bool) -> None:
        self._ends = ends

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Timestamp:
        for read in (self._day, datetime.fromisoformat, _ago):
            with contextlib.suppress(ValueError, OverflowError):
                return to_timestamp(read(value).astimezone(UTC))
        raise click.BadParameter('write it like 3d, 2026-03-02 or "2026-03-02 22:00".', ctx, param)

    def _day(self, value: str) -> datetime:
        return datetime.combine(date.fromisoformat(value) + timedelta(days=self._ends), time())


def _ago(value: str) -> datetime:
    return datetime.now(UTC) - parse_duration(value)


def _project(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value and "/" not in value and not os.path.lexists(value):
        return TEXT.convert(value, param, ctx)  # A folder's name, as lists show it.
    # The directory need not exist: it may have been deleted, or be on another machine.
    return TEXT.convert(str(Path(value).resolve()), param, ctx) if value else None


def conversation_filters(function: F) -> F:
    """Add the options. Each is passed under the name of its field in the request."""
    options = [
        click.option(
            "--project",
            "directory",
            metavar="DIR|NAME",
            callback=_project,
            help="Only conversations held in this directory or below it.",
        ),
        click.option("-a", "--agent", type=TEXT, metavar="NAME", help="Only with this agent."),
        click.option("--machine", type=TEXT, metavar="NAME", help="Only on this machine."),
        click.option(
            "--since",
            "start_time",
            type=_When(ends=False),
            help='Only from this time on: 3d (ago), 2026-03-02 or "2026-03-02 22:00".',
        ),
        click.option("--until", "end_time", type=_When(ends=True), help="Only up to this time."),
    ]
    for option in reversed(options):
        function = option(function)
    return function
