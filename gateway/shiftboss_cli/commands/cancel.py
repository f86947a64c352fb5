from typing import Any

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_CANCEL
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.options import pass_client, subcommand
from shiftboss_cli.render.merges import note_on_check
from shiftboss_cli.render.tasks import state_cell
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.text.plain import counted


@subcommand("cancel", "shiftboss cancel 3 4", "shiftboss cancel --state queued --project .")
@selection_options
@pass_client
def command(client: Client, /, **selection: Any) -> None:
    """Cancel tasks, and end all their processes.

    Their work is kept. Messages that wait for their agents are dropped.
    """
    cancel = batch_control(client, cancel={})
    apply(client, Verb("cancel", TASK_ACTION_CANCEL, cancel, _describe_result), **selection)


def _describe_result(before: Task, task: Task) -> str:
    if (count := before.queued_message_count - task.queued_message_count) > 0:
        dropped = f"Dropped {counted(count, 'queued message')}; see `shiftboss logs {task.id}`."
        return f"{_outcome(before, task)} {dropped}"
    return _outcome(before, task) + note_on_check(task, "which will not land")


def _outcome(before: Task, task: Task) -> str:
    if task.orchestrator and not before.HasField("cancel_time"):
        return f"Stopped the orchestrator of {task.workspace}. The tasks that it started go on."
    if before.state in ENDED:
        return f"Task {task.id} was already cancelled; nothing changed."
    if task.state in ENDED:
        return f"Task {task.id} is {state_cell(task).text}."
    return f"Task {task.id} will be cancelled as soon as {task.machine} answers."
