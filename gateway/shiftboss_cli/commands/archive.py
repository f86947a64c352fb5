from typing import Any

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_ARCHIVE
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.options import pass_client, subcommand
from shiftboss_cli.client.client import Client
from shiftboss_common.contracts.task_states import ENDED, is_archived, is_merged


@subcommand("archive", "shiftboss archive 3 4", "shiftboss archive --state failed --project .")
@selection_options
@pass_client
def command(client: Client, /, **selection: Any) -> None:
    """Take tasks out of the lists, and free their worktrees.

    An unfinished task is cancelled, and the tasks that it spawned are archived too. Its branch
    stays unless it is merged, and `show`, `logs` and `find` go on working. --all and the filters
    pick only finished tasks, unless --state says otherwise.
    """
    archive = batch_control(client, archive={})
    apply(client, Verb("archive", TASK_ACTION_ARCHIVE, archive, _describe_result), **selection)


def _describe_result(before: Task, task: Task) -> str:
    if before.teardown.problem:
        return f"Task {task.id} was already archived; its teardown is tried again."
    if is_archived(before):
        return f"Task {task.id} was already archived; nothing changed."
    done = f"Task {task.id} is {'' if before.state in ENDED else 'cancelled and '}archived"
    has_work = task.changes.file_count or before.state not in ENDED
    if task.branch and has_work and not is_merged(task):
        return f"{done}; its work stays on {task.branch}."
    return f"{done}."
