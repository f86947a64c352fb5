from typing import Any

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_RESUME, ReleaseQueueRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import HOLDING, describe_status
from shiftboss_cli.render.token_lines import token_lines
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import ENDED, is_archived


@subcommand("resume", "shiftboss resume 3", "shiftboss resume --all")
@selection_options
@pass_client
def command(client: Client, /, **selection: Any) -> None:
    """Lift pauses. Each task then waits for room like any other.

    Given its id, an archived task comes back, and goes on if archiving had cancelled it. One that
    waits because branches conflict tries again.

    In a home that was restored from a backup, the first --all releases the queue, turns the
    backup's tokens on again, and lifts no pause.
    """
    narrowed = any(v not in (None, ()) for name, v in selection.items() if name != "everything")
    if selection["everything"] and not narrowed and _release(client):
        return
    resume = batch_control(client, resume={})
    apply(client, Verb("resume", TASK_ACTION_RESUME, resume, _describe_result), **selection)


def _release(client: Client) -> bool:
    answer = client.scheduler.ReleaseQueue(ReleaseQueueRequest())
    if answer.released and wants_json():
        print_json(answer)
    elif answer.released:
        remark("The restored queue is released. Paused tasks stay so, until you resume them.")
    if answer.tokens:
        remark(
            "These tokens work again. If you revoked one after the backup, do so again with"
            f" `shiftboss token revoke ID`.\n{token_lines(answer.tokens)}"
        )
    return bool(answer.released)


def _is_held(task: Task) -> bool:
    return task.pause.state in HOLDING


def _describe_result(before: Task, task: Task) -> str:
    if is_archived(before) and task.state in ENDED:
        return f"Task {task.id} is back from the archive, and {describe_status(task)}."
    if before.start_conflict and not _is_held(before):
        return full_stop(f"Task {task.id} tries its start again, and {describe_status(task)}")
    if not (_is_held(before) or before.HasField("attachment") or before.state in ENDED):
        return f"Task {task.id} is not paused; nothing changed."
    return full_stop(f"Task {task.id} is resumed, and {describe_status(task)}")
