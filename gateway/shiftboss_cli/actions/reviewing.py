"""Runs a slow repository operation for each of several tasks, one task at a time."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import click

from shiftboss.scheduler.v1.review_pb2 import IncludeFilesRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import attempt
from shiftboss_cli.args.options import TEXT, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_cli.render.work import diff_size
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.text.plain import files_named

# The call waits for the task's other repository operations, and git may run hooks or use a network.
REPO_OPERATION_SECONDS = 30 * 60
INCLUDE_OPTION = click.option(
    "--include",
    type=TEXT,
    metavar="PATH",
    multiple=True,
    help="First commit an ignored or uncommitted file or folder that `show` names.",
)


def tasks_by_id(client: Client, ids: Sequence[str]) -> list[Task]:
    """Fetch all the tasks up front, so that a mistyped id fails before anything has changed."""
    found = (get_task(client, id) for id in dict.fromkeys(ids))
    return list({task.id: task for task in found}.values())


def include_files(client: Client, tasks: Sequence[Task], paths: Sequence[str]) -> None:
    """Commit the files that `INCLUDE_OPTION` names."""
    if not paths:
        return
    if len(tasks) > 1:
        raise click.UsageError("--include is for one task; name the others by themselves.")
    request = IncludeFilesRequest(id=tasks[0].id, paths=paths)
    task = client.reviews.IncludeFiles(request, timeout=REPO_OPERATION_SECONDS)
    remark(f"With {files_named(paths)}, task {task.id} changes {diff_size(task.changes)}.")


def apply_sequentially(
    client: Client,
    tasks: Sequence[Task],
    call: Callable[[Task], Task | str],
    report: Callable[[Task, Task], None],
    *,
    chained: bool = True,
) -> None:
    """Run `call` for each task. Continue after a refusal, and exit with 1 if any occurred.

    `call` returns the task, or an error message, which is empty if it has been printed already. If
    `chained`, a task is skipped when one of its `after` tasks was refused, because its branch
    contains that task's work.
    """
    refused: set[str] = set()
    for before in tasks:
        outcome: Task | str
        if chained and (behind := [id for id in before.after if id in refused]):
            outcome = f"Task {before.id} is passed over, since it builds on {tasks_named(behind)}."
        else:
            with _warn_on_interrupt(before):
                outcome = attempt(client, partial(call, before))
        if isinstance(outcome, str):
            refused.add(before.id)
            if outcome:
                remark(f"Error: {outcome}")
        elif wants_json():
            print_json(outcome, one_line=len(tasks) != 1)
        else:
            report(before, outcome)
    if refused:
        sys.exit(1)


@contextlib.contextmanager
def _warn_on_interrupt(task: Task) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        remark(
            f"\nWhat was begun for task {task.id} goes on;"
            f" `shiftboss show {task.id}` says how it ends."
        )
        raise
