from functools import partial
from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF
from shiftboss.scheduler.v1.scheduler_pb2 import UpdateTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_cli.actions.attached_files import Uploads
from shiftboss_cli.actions.continuing import with_conversation
from shiftboss_cli.args.new_options import clear_option, new_fields
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.args.task_options import prompt_of, task_options
from shiftboss_cli.render.new_options import describe_changes
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import describe_status
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_options import (
    DESKTOP_FIELDS,
    OPTIONS,
    Fields,
    check_skills,
    desktop_fields,
    nested,
)
from shiftboss_common.contracts.task_states import UNDER_WAY
from shiftboss_common.text.plain import listing

_KEYS = {option.field: key for key, option in reversed(OPTIONS.items())}
_KEYS |= {"prompt": "prompt", "fallback_agents": "agent", "secrets": "env"}


@subcommand(
    "edit",
    'shiftboss edit 7 --prompt "make test" --timeout 1h',
    "shiftboss edit 7 --clear after,at",
)
@click.argument("id", type=TEXT)
@click.option("--prompt", type=TEXT, help="The new prompt. A dash reads standard input.")
@partial(task_options, without=["column", "each"])  # `board move` changes the column.
@clear_option
@pass_client
def command(client: Client, /, id: str, prompt: str | None, **flags: Any) -> None:
    """Change a task that waits.

    Only what you name changes. A list, such as --env, --after or --needs, is replaced whole. A
    title can change at any time, and --priority and --until can until the task ends. For a task
    that runs or has ended, give the options to `send` or `retry`.
    """
    fields = with_conversation(client, new_fields(flags))
    fields |= {} if prompt is None else {"prompt": prompt_of(prompt)}
    if not fields:
        raise click.UsageError("Say what to change, such as --prompt, --priority or --clear at.")
    before = get_task(client, id)
    if not (before.desktop or before.HasField("desktop_options")):
        check_skills(fields)
    fields = Uploads(client).in_fields(fields)
    sent = nested(fields, before.desktop_options)
    # The desktop's options are sent whole, with those that were just read.
    edited = Task(id=id, etag=before.etag if "desktop_options" in sent else "", **sent)
    request = UpdateTaskRequest(task=edited, update_mask=FieldMask(paths=sent))
    task = client.scheduler.UpdateTask(request)
    if wants_json():
        print_json(task)
    else:
        remark(_describe_result(before, task, fields))


def _describe_result(before: Task, task: Task, fields: Fields) -> str:
    def differs(field: str) -> bool:
        if field in (
            "env",
            "secrets",
        ):  # No call returns the values, so any that were sent count as changed.
            return bool(before.env_names or task.env_names)
        if field in DESKTOP_FIELDS:
            was, now = before.desktop_options, task.desktop_options
            return any(getattr(was, f) != getattr(now, f) for f in desktop_fields({field: None}))
        # The response holds only the start of a long prompt.
        value = fields[field] if field == "prompt" else getattr(task, field)
        return bool(getattr(before, field) != value)

    keys = _KEYS | {"checkout": "worktree" if task.checkout == CHECKOUT_WORKTREE else "in-place"}
    keys["sandbox"] = "no-sandbox" if task.sandbox == SANDBOX_MODE_OFF else "sandbox"
    if not (changed := dict.fromkeys(f"--{keys[field]}" for field in fields if differs(field))):
        return f"Task {task.id} is already like that; nothing changed."
    lines = [f"Changed {listing(changed)} of task {task.id}.", *describe_changes(before, task)]
    if "--env" in changed:
        lines.append(f"Its variables were replaced by {listing(task.env_names) or 'none'}.")
    if task.base and task.base != before.base:
        lines.append(f"Its base is {task.base}.")
    if "--priority" in changed and before.state in UNDER_WAY:
        lines.append("It is running, so its priority only matters after a pause.")
    else:
        lines.append(full_stop(f"It {describe_status(task)}"))
    return "\n".join(lines)
