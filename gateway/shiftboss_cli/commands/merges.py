import sys
from collections.abc import Sequence
from functools import partial

import click

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_CHECKING, MERGE_STATE_LANDED
from shiftboss.scheduler.v1.review_pb2 import (
    CancelMergeRequest,
    ListMergesRequest,
    ListMergesResponse,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.merging import queue_of, queued_merges
from shiftboss_cli.actions.selection import attempt, filters_of
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.approvals import asks, in_brief
from shiftboss_cli.render.merges import merge_state_cell, short_commit
from shiftboss_cli.render.output import age, print_json, remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_cli.render.work import diff_size
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import ENDED, in_merge_queue

_ENDED_SHOWN = 10


@subcommand("merges", "shiftboss merges", "shiftboss merges --cancel 4")
@click.option("--project", type=TEXT, metavar="DIRECTORY", help="Only this project's.")
@click.option(
    "--cancel", type=TEXT, multiple=True, metavar="ID", help="Take this task out of its queue."
)
@pass_client
def command(client: Client, project: str | None, cancel: tuple[str, ...]) -> None:
    """List the merge queues, and the 10 tasks that left one last."""
    if cancel:
        if project is not None:
            raise click.UsageError("Give either --cancel or --project, not both.")
        _cancel(client, [*dict.fromkeys(cancel)])
        return
    project = filters_of(client, (), agent=None, workspace=None, project=project).project
    # In this order, a task that leaves its queue meanwhile is seen twice, not missed.
    queued = sorted(queued_merges(client, project), key=queue_of)
    request = ListMergesRequest(project=project, ended=True, page_size=_ENDED_SHOWN)
    ended = {task.id: task for task in client.reviews.ListMerges(request).tasks}
    tasks = [*(task for task in queued if task.id not in ended), *ended.values()]
    if wants_json():
        print_json(ListMergesResponse(tasks=tasks))
        return
    if tasks:
        _print(tasks)
    if not any(map(in_merge_queue, tasks)):
        remark("No task waits to be merged.")


def _cancel(client: Client, ids: Sequence[str]) -> None:
    refused = False
    for id in ids:
        task = attempt(client, partial(client.reviews.CancelMerge, CancelMergeRequest(id=id)))
        if isinstance(task, str):
            remark(f"Error: {task}")
            refused = True
        elif wants_json():
            print_json(task, one_line=len(ids) != 1)
        else:
            run = "" if task.state in ENDED else f" Its run goes on, until `shiftboss cancel {id}`."
            remark(f"Task {task.id} is out of the merge queue.{run}")
    if refused:
        sys.exit(1)


def _print(tasks: Sequence[Task]) -> None:
    rows: list[dict[str, str | Cell]] = [
        {
            "ID": task.id,
            "PROJECT": task.project,
            "BASE": task.base,
            "STATE": merge_state_cell(task),
            "SINCE": age(task.merge.create_time if in_merge_queue(task) else task.merge.end_time),
            "TITLE": task.title,
            "NOTE": _note(task),
        }
        for task in tasks
    ]
    headers = list(rows[0])
    if len({task.project for task in tasks}) == 1:
        headers.remove("PROJECT")  # The notes need the room.
    print_table(headers, [[row[h] for h in headers] for row in rows], cut=["TITLE"], wrap="NOTE")


def _note(task: Task) -> str:
    entry, changes = task.merge, task.changes
    if entry.state == MERGE_STATE_LANDED:
        commit = changes.revert_commit if entry.revert else changes.merge_commit
        return diff_size(changes) + f", in {short_commit(commit)}" * bool(commit)
    if entry.state == MERGE_STATE_CHECKING and not entry.reason:
        return f"`shiftboss logs -f {entry.check_task}` shows the check"
    if in_merge_queue(task) and asks(task):
        return f"needs input, and {in_brief(task.pending_approval)}"
    return entry.reason
