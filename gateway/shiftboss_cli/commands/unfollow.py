import click

from shiftboss.scheduler.v1.review_pb2 import StopFollowingRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.reviewing import apply_sequentially, tasks_by_id
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import ENDED


@subcommand("unfollow", "shiftboss unfollow 3")
@click.argument("ids", type=TEXT, nargs=-1, required=True)
@pass_client
def command(client: Client, ids: tuple[str, ...]) -> None:
    """Stop tasks from following their pull requests.

    Nothing more is sent to their agents, or posted. `shiftboss pr --follow` starts again.
    """

    def stop(task: Task) -> Task:
        return client.reviews.StopFollowing(StopFollowingRequest(id=task.id))

    apply_sequentially(client, tasks_by_id(client, ids), stop, _print_result, chained=False)


def _print_result(before: Task, task: Task) -> None:
    if not before.follow:
        remark(f"Task {task.id} follows no pull request; nothing changed.")
        return
    remark(f"Task {task.id} has stopped following its pull request.")
    if task.following.round_state and task.state not in ENDED:
        remark(f"Its agent finishes this round, unless you run `shiftboss cancel {task.id}`.")
