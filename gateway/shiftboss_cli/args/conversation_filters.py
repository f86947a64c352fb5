"""The options that narrow `find` and `conversation list` to some conversations."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from shiftboss_cli.args.options import TEXT
from shiftboss_cli.args.past_times import FORMS, PastTime

F = TypeVar("F", bound=Callable[..., Any])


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
            type=PastTime(),
            help=f"Only from this time on: {FORMS}.",
        ),
        click.option("--until", "end_time", type=PastTime(ends=True), help="Only up to this time."),
    ]
    for option in reversed(options):
        function = option(function)
    return function
