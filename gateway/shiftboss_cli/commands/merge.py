import sys

import click

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STYLE_SQUASH, MergeOptions
from shiftboss.scheduler.v1.review_pb2 import BatchMergeTasksRequest, ListReviewsRequest
from shiftboss_cli.actions import triage
from shiftboss_cli.actions.merge_requests import merge_tasks
from shiftboss_cli.actions.prompts import agrees, can_ask
from shiftboss_cli.actions.reviewing import INCLUDE_OPTION, include_files, tasks_by_id
from shiftboss_cli.actions.selection import place_options
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.reviews import print_lines
from shiftboss_client import Client
from shiftboss_common.text.plain import counted

_MOST_TASKS = 1000  # In one request.


@subcommand(
    "merge",
    "shiftboss merge --ready --send-back",
    "shiftboss merge 3 4 5",
    "shiftboss merge 6 --commit 1f0c9e2 --squash",
)
@click.argument("ids", type=TEXT, nargs=-1)
@click.option("--ready", is_flag=True, help="List all the tasks that are ready, and merge those.")
@place_options
@click.option(
    "--send-back",
    is_flag=True,
    help="Have a task's agent mend a conflict or a failed check, and then land it.",
)
@click.option("--squash", is_flag=True, help="Make one commit of each task.")
@click.option("--no-check", is_flag=True, help="Land without running the check.")
@click.option("--no-wait", is_flag=True, help="Return once the tasks are in the queue.")
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Do not ask. This also takes what changed after a named task ended.",
)
@click.option(
    "--commit",
    type=TEXT,
    metavar="SHA",
    help="Refuse unless the work is exactly this commit, which `diff` names.",
)
@INCLUDE_OPTION
@pass_client
def command(
    client: Client,
    ids: tuple[str, ...],
    ready: bool,
    workspace: str | None,
    project: str | None,
    send_back: bool,
    squash: bool,
    no_check: bool,
    no_wait: bool,
    yes: bool,
    commit: str | None,
    include: tuple[str, ...],
) -> None:
    """Merge tasks into their bases once the check passes, and archive them.

    They join the merge queue in the order given, each after the unmerged tasks that it builds on.
    The exit status is 1 if any did not land. On a terminal you are asked whether to send a conflict
    back to its agent. Ctrl-C leaves the queue going. Nothing is pushed.
    """
    if bool(ids) == ready:
        raise click.UsageError("Give either the ids of the tasks to merge, or --ready.")
    if ready and (commit is not None or include or no_check):
        raise click.UsageError("--commit, --include and --no-check are for tasks that you name.")
    if ids and (workspace is not None or project is not None):
        raise click.UsageError("--workspace and --project go with --ready.")
    if commit == "":  # An unset shell variable must not drop the condition.
        raise click.BadParameter("it is empty; give a commit.", param_hint="'--commit'")
    if commit and len(set(ids)) > 1:
        raise click.UsageError("--commit is for one task; merge the others by themselves.")
    if commit and include:
        raise click.UsageError("--include adds to the work that --commit names; give only one.")
    options = MergeOptions(send_back=send_back, no_check=no_check)
    if squash:
        options.style = MERGE_STYLE_SQUASH
    request = BatchMergeTasksRequest(options=options, only_ready=ready)
    if ready:
        _add_ready(client, request, triage.request_for(client, workspace, project))
        if not request.ids:
            return
        if can_ask() and not (yes or agrees(f"Merge {counted(len(request.ids), 'task')}?")):
            sys.exit(1)
    else:
        tasks = tasks_by_id(client, ids)
        include_files(client, tasks, include)
        request.ids[:] = [task.id for task in tasks]
        request.commits.update({tasks[0].id: commit.lower()} if commit else {})
    if not merge_tasks(client, request, yes=yes, wait=not no_wait):
        sys.exit(1)


def _add_ready(client: Client, request: BatchMergeTasksRequest, listed: ListReviewsRequest) -> None:
    """List the tasks that are ready, and put them in the request with the commits listed."""
    triage.report_problems(triage.refresh(client))
    reviews, mends = triage.list_reviews(client, listed), request.options.send_back
    taken = [one for one in reviews if one.ready or (mends and one.ready_once_mended)][:_MOST_TASKS]
    for review in taken:
        request.ids.append(review.task.id)
        request.commits[review.task.id] = review.task.changes.head_commit
    if taken and not wants_json():
        print_lines("TO MERGE", taken)
    if not taken:
        remark("No task is ready.")
    if rest := len(reviews) - len(taken):
        remark(f"That leaves {counted(rest, 'task')}, which `shiftboss review` lists.")
