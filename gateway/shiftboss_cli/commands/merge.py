import click
import grpc

from shiftboss.scheduler.v1.review_pb2 import MergeTaskRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_cli.actions.reviewing import REPO_OPERATION_SECONDS, apply_sequentially, tasks_by_id
from shiftboss_cli.actions.sending_back import handle_conflict
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.tasks import state_cell
from shiftboss_cli.render.work import diff_size
from shiftboss_common.contracts.task_states import is_archived, is_merged
from shiftboss_common.rpc.reasons import reason_of


@subcommand("merge", "shiftboss merge 3 4", "shiftboss merge 5 --send-back")
@click.argument("ids", type=TEXT, nargs=-1, required=True)
@click.option("--send-back", is_flag=True, help="On a conflict, have the task's agent resolve it.")
@pass_client
def command(client: Client, ids: tuple[str, ...], send_back: bool) -> None:
    """Merge tasks into their bases, and archive them.

    They are merged in the order given. A conflict changes nothing, and on a terminal you are asked
    whether to send the task back to its agent. Nothing is pushed.
    """

    def merge(task: Task) -> Task | str:
        try:
            return client.reviews.MergeTask(
                MergeTaskRequest(id=task.id), timeout=REPO_OPERATION_SECONDS
            )
        except grpc.RpcError as error:
            if reason_of(error) != "MERGE_CONFLICT":
                raise
            remark(f"Error: {client.explain(error)}")
        handle_conflict(client, task, send_back=send_back)
        return ""

    apply_sequentially(client, tasks_by_id(client, ids), merge, _print_result)


def _print_result(before: Task, task: Task) -> None:
    name = f"Task {task.id}"
    if is_merged(before) and before.changes == task.changes:
        remark(f"{name} was already merged into {task.base}; nothing changed.")
    elif not is_merged(task):
        remark(f"{name} changed nothing to merge; `shiftboss archive {task.id}` puts it away.")
    else:
        archived = ", and archived" * is_archived(task)
        remark(f"{name} is merged into {task.base} ({diff_size(task.changes)}){archived}.")
        if task.state != TASK_STATE_SUCCEEDED:
            remark(f"It had not succeeded ({state_cell(task).text}): {task.end_reason}")
