"""Takes a person through reviews one at a time: the diff, and then their decision."""

import contextlib
import re
import sys
from collections.abc import Sequence
from functools import partial

import click

from shiftboss.scheduler.v1.merge_pb2 import MergeOptions
from shiftboss.scheduler.v1.review_pb2 import MergeTaskRequest, Review, TaskDiff
from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.commenting import add_comment, send_comments, unsent_comments
from shiftboss_cli.actions.diffs import Diff, show_diff
from shiftboss_cli.actions.merging import leaving_queue_on_interrupt, places_in_queue
from shiftboss_cli.actions.prompts import agrees, choice, typed
from shiftboss_cli.actions.reviewing import REPO_OPERATION_SECONDS
from shiftboss_cli.actions.selection import attempt
from shiftboss_cli.actions.triage import get_review
from shiftboss_cli.actions.waiting import Waiter
from shiftboss_cli.render.merges import report_end
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.reviews import print_review, status_cell
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_cli.render.work import note_on_kept_files
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_states import awaits_review, in_merge_queue
from shiftboss_common.errors import InvalidArgument, NotFound

_ON_A_LINE = re.compile(r"(\S+:-?[0-9]+):? +(.+)")


def go_through(client: Client, ids: Sequence[str]) -> None:
    """Exit with 1 if a task that was to be merged did not land."""
    queued: list[str] = []
    with leaving_queue_on_interrupt():
        for number, id in enumerate(ids, 1):
            # Read it only now, since an earlier decision may have settled it.
            review = attempt(client, partial(get_review, client, id))
            if isinstance(review, str) or not awaits_review(review.task):
                continue
            click.echo(f"\n[{number:,} of {len(ids):,}]")
            if (decision := _decide(client, review)) == "quit":
                break
            queued += [id] * (decision == "merge")
        if not ids:
            remark("Nothing awaits you.")
        if queued:
            remark(f"\nWaiting for {tasks_named(queued)} to land.")
            landed = [report_end(task) for task in Waiter(client, queued).until_out_of_queue()]
            sys.exit(not all(landed))


def _decide(client: Client, review: Review) -> str:
    """Show a task, and carry out what the person chooses. Return that."""
    task = review.task
    print_review(review, places_in_queue(client, [task]).get(task.id, ""))
    shown = _show_diff(client, task)
    while True:
        words = ["merge"] * bool(shown.changes.file_count) + ["comment"] * (task.agent != "shell")
        remark(f"\nTask {task.id}: {status_cell(review).text or 'ready'}")
        match word := _chosen([*words, "reject", "diff", "skip", "quit"]):
            case "merge":
                outcome = attempt(client, partial(_merge, client, review, shown))
            case "comment":
                outcome = attempt(client, partial(_comment, client, task.id))
            case "reject":
                outcome = attempt(client, partial(_reject, client, task.id))
            case "diff":
                review, shown = get_review(client, task.id), _show_diff(client, task)
                continue
            case _:
                return word
        if isinstance(outcome, str):
            remark(f"Error: {outcome}")
        elif outcome:
            return word


def _chosen(words: Sequence[str]) -> str:
    with contextlib.suppress(click.Abort):  # At the end of the input, or on Ctrl-C.
        return choice("Now:", words)
    return "quit"


def _show_diff(client: Client, task: Task) -> TaskDiff:
    """Return the first page of the diff, which is empty if it could not be shown."""

    def show() -> TaskDiff:
        show_diff(client, diff := Diff(client, task.id))
        return diff.first

    if isinstance(shown := attempt(client, show), TaskDiff):
        return shown
    remark(f"Error: {shown}")
    return TaskDiff()


def _merge(client: Client, review: Review, shown: TaskDiff) -> bool:
    task, along = review.task, shown.predecessors
    unasked = [id for id in along.tasks if not in_merge_queue(get_task(client, id))]
    if unasked and not agrees(f"That lands {tasks_named(unasked)} too. Go on?"):
        remark(f"Task {task.id} is not merged, since it builds on {tasks_named(unasked)}.")
        return False
    # Without its agent's help, the queue would only refuse it once more.
    send_back = bool(task.changes.conflicting_paths) or task.merge.refusal_code == "CHECK_FAILED"
    request = MergeTaskRequest(
        id=task.id,
        commit=shown.commit,
        predecessor_commits=along.commits,
        options=MergeOptions(send_back=send_back),
        no_wait=True,
    )
    client.reviews.MergeTask(request, timeout=REPO_OPERATION_SECONDS)
    remark(f"Task {task.id} is in the merge queue{', and is sent back to be mended' * send_back}.")
    return True


def _comment(client: Client, id: str) -> bool:
    remark("Write FILE:LINE and a comment, or any other text. An empty line sends it all.")
    lines = []
    while line := typed(">"):
        if not (found := _ON_A_LINE.fullmatch(line)):
            lines.append(line)
            continue
        try:
            added = attempt(client, partial(add_comment, client, id, found[1], found[2]))
        except (InvalidArgument, NotFound) as error:
            added = str(error)
        if isinstance(added, str):
            remark(f"That one was not added. {added}")
    if not (lines or unsent_comments(client, id)):
        return False
    send_comments(client, id, "\n".join(lines))
    remark(f"Sent. Task {id} comes back once its agent is done.")
    return True


def _reject(client: Client, id: str) -> bool:
    task = client.scheduler.ArchiveTask(ArchiveTaskRequest(id=id))
    remark(f"Archived; `shiftboss unarchive {id}` undoes that. {note_on_kept_files(task)}".rstrip())
    return True
