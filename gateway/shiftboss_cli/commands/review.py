from collections.abc import Sequence

import click
import grpc

from shiftboss.scheduler.v1.review_pb2 import (
    ListReviewsRequest,
    ListReviewsResponse,
    Overlap,
    RefreshReviewsRequest,
    Review,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.merging import places_in_queue
from shiftboss_cli.actions.selection import filters_of, place_options
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client, pages
from shiftboss_cli.render.merges import merge_facts
from shiftboss_cli.render.output import print_json, remark, styled
from shiftboss_cli.render.table import Cell, print_facts
from shiftboss_cli.render.tasks import state_cell, tasks_named
from shiftboss_cli.render.work import (
    check_outcome,
    describe_pull_request,
    diff_size,
    has_uncommitted_files,
)
from shiftboss_common.text.plain import counted, one_line, plain

_PROBLEMS_SHOWN = 3
_PATHS_SHOWN = 3
_MESSAGE_LINES = 6


@subcommand("review", "shiftboss review", "shiftboss review --project .")
@place_options
@pass_client
def command(client: Client, workspace: str | None, project: str | None) -> None:
    """List the finished work that awaits you.

    It first looks for branches and pull requests that were merged elsewhere. A task leaves this
    list once it is merged or archived, or its pull request is closed.
    """
    filters = filters_of(client, (), agent=None, workspace=workspace, project=project)
    problems = _refresh(client)
    request = ListReviewsRequest(workspace=filters.workspace, project=filters.project)
    reviews = [one for page in pages(client.reviews.ListReviews, request) for one in page.reviews]
    if wants_json():
        print_json(ListReviewsResponse(reviews=reviews))
    else:
        places = places_in_queue(client, [review.task for review in reviews])
        for review in reviews:
            click.echo(styled(f"Task {review.task.id}: {review.task.title}", bold=True))
            print_facts(_facts(review, places.get(review.task.id, "")))
            click.echo()
        remark(_what_next([review.task for review in reviews]))
    for problem in problems[:_PROBLEMS_SHOWN]:
        remark(f"This may be out of date: {one_line(problem, 300)}")
    if problems[_PROBLEMS_SHOWN:]:
        remark(f"And {counted(len(problems) - _PROBLEMS_SHOWN, 'more problem')}.")


def _refresh(client: Client) -> Sequence[str]:
    try:
        return client.reviews.RefreshReviews(RefreshReviewsRequest()).problems
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.PERMISSION_DENIED:
            raise
        return ()  # A viewer cannot refresh, and sees the last known state.


def _facts(review: Review, place: str) -> dict[str, str | Cell]:
    task, state = review.task, state_cell(review.task)
    changes = Cell("It changed nothing.", "yellow")
    if has_uncommitted_files(task.changes):
        changes = Cell("It wrote only files that are not committed.", "yellow")
    if task.changes.file_count:
        changes = Cell(f"{diff_size(task.changes)}, for {task.base}")
    return {
        "State": Cell(": ".join(filter(None, (state.text, task.end_reason))), state.colour),
        "Changes": changes,
        "After": ", ".join(task.after),
        **merge_facts(task, review.predecessors, place),
        "Check": Cell(check_outcome(task), None if task.check_result.passed else "red"),
        "Pull request": describe_pull_request(task),
        "Shares": _shared(review.overlaps),
        "Last message": _message(task),
    }


def _shared(overlaps: Sequence[Overlap]) -> str:
    """Return one line for each set of shared files, since many tasks often share the same set."""
    sharers: dict[str, list[str]] = {}
    for overlap in overlaps:
        paths = [one_line(path, 200) for path in overlap.paths[:_PATHS_SHOWN]]
        more = overlap.file_count - len(paths)
        files = ", ".join(paths) + f" and {more:,} more" * (more > 0)
        sharers.setdefault(files, []).append(overlap.task)
    return "\n".join(f"{files} with {tasks_named(ids)}" for files, ids in sharers.items())


def _message(task: Task) -> str:
    """Return the task's last message, shortened unless the task changed no files.

    With no changes, the message is all that there is to review.
    """
    lines = [line for line in plain(task.last_message).split("\n") if line.strip()]
    if not task.changes.file_count or len(lines) <= _MESSAGE_LINES + 1:
        return "\n".join(lines)
    left_out = f"… {len(lines) - _MESSAGE_LINES} more lines; `shiftboss show {task.id}` has them"
    half = _MESSAGE_LINES // 2
    return "\n".join([*lines[:half], left_out, *lines[-half:]])


def _what_next(tasks: Sequence[Task]) -> str:
    if not tasks:
        return "Nothing awaits review."
    changed = next((task.id for task in tasks if task.changes.file_count), None)
    id = changed or tasks[0].id
    steps = {
        f"diff {id}": "shows the work",
        f"merge {id}": "merges it",
        f"pr {id}": "opens a pull request",
    }
    steps = steps if changed else {}
    if agent_task := next((task.id for task in tasks if task.agent != "shell"), None):
        steps[f"send {agent_task} TEXT"] = "answers, or asks for more"
    steps[f"archive {id}"] = "puts it away"
    width = max(map(len, steps))
    lines = (f"\n  shiftboss {step:{width}}  # {what}" for step, what in steps.items())
    return f"{counted(len(tasks), 'task')} to review. Next, for example:{''.join(lines)}"
