"""The flags with which `edit`, `retry` and `send` change a task's options."""

from collections.abc import Collection, Mapping
from typing import Any

import click

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.args.options import TEXT, F, read_flag
from shiftboss_cli.args.task_options import fields_of, task_options
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_options import OPTIONS, Fields, check_skills, nested

_KEYS = {option.field: key for key, option in reversed(OPTIONS.items())}
_CLEARABLE = {
    key: option.field
    for key, option in OPTIONS.items()
    if key not in ("agent", "access", "directory", "column")
}
# The help of `retry` and `send` lists these, and refers to that of `run` for the rest.
_USUAL = {
    *("agent", "model", "effort", "access", "sandbox", "no-sandbox", "env"),
    *("memory-limit", "timeout", "max-cost"),
}
_FOR_NEW_TASKS = {"each": "--each", "continuation": "--continue"}

clear_option = click.option(
    "--clear",
    type=TEXT,
    multiple=True,
    metavar="FLAG,...",
    help="Take back what these flags set, such as after, until, env or unattended.",
)


def next_run_options(function: F, without: Collection[str] = ()) -> F:
    """Add the flags of `retry` and `send`. Pass the keyword arguments to `for_next_run`."""
    return task_options(clear_option(function), without, hidden=OPTIONS.keys() - _USUAL)


def new_fields(flags: Mapping[str, Any]) -> Fields:
    """Return the fields that the flags set, and None for each that `--clear` names."""
    fields, cleared = fields_of(flags), read_flag("--clear", _cleared, flags["clear"])
    if both := fields.keys() & cleared:
        raise click.UsageError(f"Either set --{_KEYS[min(both)]} or clear it, but not both.")
    return fields | cleared


def for_next_run(flags: Mapping[str, Any]) -> Fields:
    fields = new_fields(flags)
    for field, flag in _FOR_NEW_TASKS.items():
        if fields.get(field):
            raise click.UsageError(f"{flag} is only for a new task; give it to `shiftboss run`.")
    return fields


def request_fields(fields: Fields) -> Fields:
    """Return the arguments with which a RetryTaskRequest or a SendMessageRequest sets fields."""
    check_skills(fields)
    sent = nested(fields)
    return {"options": Task(**sent), "update_mask": {"paths": list(sent)}} if sent else {}


def _cleared(given: tuple[str, ...]) -> Fields:
    keys = [key.lstrip("-").replace("_", "-") for key in values.names(given)] if given else []
    return {values.choice(key, _CLEARABLE, "something to clear"): None for key in keys}
