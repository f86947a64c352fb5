import click

from shiftboss.scheduler.v1.scheduler_pb2 import UnarchiveTaskRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_CANCELLED, Task
from shiftboss_cli.actions.reviewing import REPO_OPERATION_SECONDS, apply_sequentially, tasks_by_id
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.work import report_teardown_wait
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import is_archived


@subcommand("unarchive", "shiftboss unarchive 3")
@click.argument("ids", type=TEXT, nargs=-1, required=True)
@pass_client
def command(client: Client, ids: tuple[str, ...]) -> None:
    """Bring tasks back into the lists, with their worktrees.

    It starts nothing; `send`, `resume` and `retry` do, and unarchive a task by themselves.
    `shiftboss ps --archived` lists the ids.
    """

    def unarchive(task: Task) -> Task:
        report_teardown_wait(task)
        request = UnarchiveTaskRequest(id=task.id)
        return client.scheduler.UnarchiveTask(request, timeout=REPO_OPERATION_SECONDS)

    apply_sequentially(client, tasks_by_id(client, ids), unarchive, _print_result, chained=False)


def _print_result(before: Task, task: Task) -> None:
    if not is_archived(before) and before.worktree == task.worktree:
        remark(f"Task {task.id} is not archived; nothing changed.")
        return
    if task.worktree:
        remark(f"Task {task.id} is back, with its worktree: {task.worktree}")
    elif task.HasField("changes"):
        remark(f"Task {task.id} is back. Its worktree could not be made, so its next run makes it.")
    else:
        remark(f"Task {task.id} is back.")
    if task.state == TASK_STATE_CANCELLED and task.cancel_time == before.archive_time:
        verb = "retry" if task.agent == "shell" and task.run_count else "resume"
        remark(f"Archiving had cancelled it; `shiftboss {verb} {task.id}` queues it again.")
