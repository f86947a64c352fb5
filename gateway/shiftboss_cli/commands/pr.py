import click

from shiftboss.scheduler.v1.review_pb2 import OpenPullRequestRequest
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_OPEN_PULL_REQUEST
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.reviewing import (
    INCLUDE_OPTION,
    REPO_OPERATION_SECONDS,
    apply_sequentially,
    include_files,
    tasks_by_id,
)
from shiftboss_cli.actions.selection import in_order
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.render.output import remark, styled
from shiftboss_client import Client


@subcommand("pr", "shiftboss pr 3", "shiftboss pr 3 4 5", "shiftboss pr 3 --follow")
@click.argument("ids", type=TEXT, nargs=-1, required=True)
@click.option(
    "--follow/--no-follow",
    default=None,
    help="Have the agent answer reviews, and mend CI and conflicts. Default: as the project says.",
)
@INCLUDE_OPTION
@pass_client
def command(
    client: Client, ids: tuple[str, ...], follow: bool | None, include: tuple[str, ...]
) -> None:
    """Push tasks' branches, and open draft pull requests.

    It uses your `gh`, or the token from `forge login`, and prints the addresses. A task that ran
    --after another is stacked on that one's pull request. From then on, each run of the task that
    succeeds is pushed too.
    """

    def push(task: Task) -> Task:
        request = OpenPullRequestRequest(id=task.id, follow=follow)
        return client.reviews.OpenPullRequest(request, timeout=REPO_OPERATION_SECONDS)

    tasks = in_order(client, TASK_ACTION_OPEN_PULL_REQUEST, tasks_by_id(client, ids))
    include_files(client, tasks, include)
    apply_sequentially(client, tasks, push, _print_result)


def _print_result(before: Task, task: Task) -> None:
    old, new = before.pull_request, task.pull_request
    if new.url != old.url:
        remark(f"Task {task.id} has a draft pull request, into {new.target_branch}.")
    elif new.pushed_commit != old.pushed_commit:
        remark(f"The new work of task {task.id} is pushed to its pull request.")
    elif (task.follow, task.following) == (before.follow, before.following):
        remark(f"The pull request of task {task.id} has all its work; nothing changed.")
    if task.follow:
        remark(f"Its agent follows the pull request, until `shiftboss unfollow {task.id}`.")
    elif before.follow:
        remark(f"Task {task.id} has stopped following its pull request.")
    click.echo(styled(new.url))
