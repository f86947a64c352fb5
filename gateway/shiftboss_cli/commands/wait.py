import sys

import click

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_LANDED
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, ListTasksResponse
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_cli.actions.merging import queued_merges
from shiftboss_cli.actions.waiting import Waiter
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.merges import report_end, was_refused
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import state_cell
from shiftboss_client import Client
from shiftboss_client.tasks import list_tasks
from shiftboss_common.contracts.task_states import UNFINISHED, is_auxiliary, is_merged
from shiftboss_common.contracts.verdicts import outcome_of


@subcommand("wait", "shiftboss wait 1 2 && git push", "shiftboss wait")
@click.argument("ids", type=TEXT, nargs=-1)
@pass_client
def command(client: Client, ids: tuple[str, ...]) -> None:
    """Wait for tasks to end; succeed only if all of them did.

    A task that has --merge, or is in the merge queue, must also land. A reviewer's rounds are
    waited for too. With no ids, waits for every task that has not ended, is being reviewed or is in
    that queue. If one may wait long, as for input, a pause or a failed dependency, it says so once
    and goes on waiting.
    """
    waiter, ended, failed = Waiter(client, ids or _everything(client)), [], False
    for task in waiter.until_settled():
        ended.append(task)
        if not wants_json():
            outcome = state_cell(task).text
            remark(f"Task {task.id} {outcome}{': ' if task.end_reason else '.'}{task.end_reason}")
            if task.agent_review.state and task.state == TASK_STATE_SUCCEEDED:
                remark(f"{outcome_of(task.agent_review)}.")
        has_entry = task.HasField("merge") and (waiter.saw_in_queue(task) or _has_result(task))
        failed |= (has_entry and not report_end(task)) or task.state != TASK_STATE_SUCCEEDED
    if wants_json():
        print_json(ListTasksResponse(tasks=ended, total_size=len(ended)))
    if failed:
        sys.exit(1)


def _everything(client: Client) -> list[str]:
    """Return the ids to wait for. A check is not among them, since it may fail in a bisection."""
    # In this order, a task that ends and joins a queue meanwhile is seen twice, not missed.
    tasks = [*list_tasks(client, ListTasksRequest(states=UNFINISHED)), *queued_merges(client)]
    reviewed = [work.task for task in tasks for work in task.reviewing.works]
    # A ranking shows on no single task, so it is awaited itself.
    return [*reviewed, *(t.id for t in tasks if t.reviewing.ranks or not is_auxiliary(t))]


def _has_result(task: Task) -> bool:
    """Return whether the task's entry says how its last run's work fared."""
    entry = task.merge
    if task.auto_merge and entry.state == MERGE_STATE_LANDED:
        return is_merged(task) and not entry.revert
    is_current = entry.end_time.ToMicroseconds() >= task.end_time.ToMicroseconds()
    return was_refused(task) and is_current and not entry.revert
