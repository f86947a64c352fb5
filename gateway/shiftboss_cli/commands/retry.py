from typing import Any

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_RETRY
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.options import pass_client, subcommand
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import full_stop
from shiftboss_cli.render.tasks import describe_status


@subcommand("retry", "shiftboss retry 3", "shiftboss retry --state failed")
@selection_options
@pass_client
def command(client: Client, /, **selection: Any) -> None:
    """Queue failed or cancelled tasks again.

    Each keeps its id, so tasks that run after it go on if it succeeds. An agent starts afresh.
    """
    retry = batch_control(client, retry={})
    apply(client, Verb("retry", TASK_ACTION_RETRY, retry, _describe_result), **selection)


def _describe_result(_before: Task, task: Task) -> str:
    return full_stop(f"Task {task.id} is retried, and {describe_status(task)}")
