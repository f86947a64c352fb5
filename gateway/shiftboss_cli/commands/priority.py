import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.scheduler_pb2 import (
    TASK_ACTION_SET_PRIORITY,
    ControlOutcome,
    UpdateTaskRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, attempt
from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand
from shiftboss_cli.render.output import full_stop
from shiftboss_cli.render.tasks import describe_status, priority_word
from shiftboss_client import Client
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_states import UNDER_WAY


@subcommand("priority", "shiftboss priority 7 urgent", "shiftboss priority 3 4 background")
@click.argument("words", type=TEXT, nargs=-1, metavar="ID... LEVEL")
@pass_client
def command(client: Client, words: tuple[str, ...]) -> None:
    """Rank tasks anew: urgent, blocking, normal or background."""
    if len(words) < 2:
        raise click.UsageError("Give the ids and then the level, as in: priority 7 urgent.")
    level = read_flag("LEVEL", values.priority, words[-1])

    def rank(id: str) -> ControlOutcome:
        task, mask = Task(id=id, priority=level), FieldMask(paths=["priority"])
        request = UpdateTaskRequest(task=task, update_mask=mask)
        answer = attempt(client, lambda: client.scheduler.UpdateTask(request))
        return (
            ControlOutcome(refusal=answer)
            if isinstance(answer, str)
            else ControlOutcome(task=answer)
        )

    verb = Verb("rank", TASK_ACTION_SET_PRIORITY, lambda ids: map(rank, ids), _describe_result)
    apply(client, verb, words[:-1])


def _describe_result(before: Task, task: Task) -> str:
    level = priority_word(task)
    if before.priority == task.priority:
        return f"Task {task.id} is already {level}; nothing changed."
    if before.state in UNDER_WAY:
        return f"Task {task.id} is now {level}; it is running, so that only matters after a pause."
    return full_stop(f"Task {task.id} is now {level}, and {describe_status(task)}")
