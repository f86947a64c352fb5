from functools import partial
from typing import Any

import click

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_RETRY
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.attached_files import Uploads
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.new_options import for_next_run, next_run_options, request_fields
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.render.new_options import describe_changes
from shiftboss_cli.render.output import full_stop
from shiftboss_cli.render.tasks import describe_status
from shiftboss_client import Client

_SELECTION = ("ids", "everything", "state", "agent", "workspace", "project")
_FILTERS_AND_OPTIONS = ("agent", "workspace")


@subcommand(
    "retry",
    "shiftboss retry 3 --memory-limit 2GiB",
    "shiftboss retry 3 -a codex",
    "shiftboss retry --state failed",
)
@selection_options
@click.option("-a", "new_agent", type=TEXT, metavar="NAME,...", help="Give them to this agent.")
@partial(next_run_options, without=_FILTERS_AND_OPTIONS)
@pass_client
def command(client: Client, /, new_agent: str | None, **flags: Any) -> None:
    """Queue failed or cancelled tasks again.

    Each keeps its id, so tasks that run after it go on if it succeeds. An agent starts afresh.

    It takes any option of `shiftboss run` that can still apply. With ids, --agent and --workspace
    are such options too, and without ids they are filters.
    """
    selection = {name: flags.pop(name) for name in _SELECTION}
    for name in _FILTERS_AND_OPTIONS if selection["ids"] else ():
        flags[name], selection[name] = selection[name], None
    if new_agent is not None:
        if flags.get("agent") is not None:
            raise click.UsageError("Give either -a or --agent, not both.")
        flags["agent"] = new_agent
    options = request_fields(Uploads(client).in_fields(for_next_run(flags)))
    retry = batch_control(client, retry=options)
    describe = partial(_describe_result, changed=bool(options))
    apply(client, Verb("retry", TASK_ACTION_RETRY, retry, describe), **selection)


def _describe_result(before: Task, task: Task, *, changed: bool) -> str:
    status = full_stop(f"Task {task.id} is retried, and {describe_status(task)}")
    return "\n".join([status, *(describe_changes(before, task) if changed else ())])
