import sys

import click

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, ListTasksResponse
from shiftboss_cli.actions.tasks import await_ends, get_task, list_tasks
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.approvals import ApprovalReporter
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import describe_status, state_cell
from shiftboss_common.contracts.task_states import LONG_WAITS, UNFINISHED


@subcommand("wait", "shiftboss wait 1 2 && git push", "shiftboss wait")
@click.argument("ids", type=TEXT, nargs=-1)
@pass_client
def command(client: Client, ids: tuple[str, ...]) -> None:
    """Wait for tasks to end; succeed only if all of them did.

    With no ids, waits for every task that has not ended. If one may wait long, as for input, a
    pause or a failed dependency, it says so once and goes on waiting.
    """
    ids = ids or tuple(task.id for task in list_tasks(client, ListTasksRequest(states=UNFINISHED)))
    ended = []
    for task in await_ends(client, ids, _LongWaitReporter(client, ids).notice):
        ended.append(task)
        if not wants_json():
            outcome = state_cell(task).text
            remark(f"Task {task.id} {outcome}{': ' if task.end_reason else '.'}{task.end_reason}")
    if wants_json():
        print_json(ListTasksResponse(tasks=ended, total_size=len(ended)))
    if any(task.state != task_pb2.TASK_STATE_SUCCEEDED for task in ended):
        sys.exit(1)


class _LongWaitReporter:
    """Reports long waits of the awaited tasks, and of all the tasks that they depend on."""

    def __init__(self, client: Client, ids: tuple[str, ...]) -> None:
        self._client = client
        self._followed = set(ids)
        self._told: set[tuple[str, int]] = set()
        self._approvals = ApprovalReporter()

    def notice(self, changed: task_pb2.Task) -> None:
        unseen = [changed] if changed.id in self._followed else []
        while unseen:
            task = unseen.pop()
            self._approvals.notice(task)
            if task.wait_code in LONG_WAITS and (task.id, task.wait_code) not in self._told:
                # An event does not carry the reason.
                task = task if task.wait_reason else get_task(self._client, task.id)
                if task.wait_code in LONG_WAITS:
                    self._told.add((task.id, task.wait_code))
                    remark(full_stop(f"Task {task.id} {describe_status(task)}"))
            if task.state in UNFINISHED:
                unseen += [get_task(self._client, id) for id in {*task.after} - self._followed]
                self._followed.update(task.after)
