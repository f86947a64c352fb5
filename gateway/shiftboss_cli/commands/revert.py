import sys

import click

from shiftboss.scheduler.v1.review_pb2 import RevertTaskRequest
from shiftboss_cli.actions.merging import leaving_queue_on_interrupt
from shiftboss_cli.actions.waiting import Waiter
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.merges import report_end
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_states import is_reverted


@subcommand("revert", "shiftboss revert 4")
@click.argument("id", type=TEXT)
@click.option("--no-check", is_flag=True, help="Land the revert without running the check.")
@click.option("--no-wait", is_flag=True, help="Return once the revert is in the queue.")
@pass_client
def command(client: Client, id: str, no_check: bool, no_wait: bool) -> None:
    """Take a merged task's work back out of its base.

    The revert is a new commit, and goes through the merge queue as a merge does. The tasks that
    landed before or after that task stay.
    """
    before = get_task(client, id)
    request = RevertTaskRequest(id=before.id, no_check=no_check, no_wait=True)
    task = client.reviews.RevertTask(request)
    if is_reverted(before) and is_reverted(task):
        remark(f"Task {task.id} was already reverted; nothing changed.")
    elif no_wait:
        remark(f"The revert of task {task.id} is in the merge queue; `shiftboss merges` shows it.")
    else:
        with leaving_queue_on_interrupt():
            [task] = Waiter(client, [task.id]).until_out_of_queue()
        if not report_end(task):
            sys.exit(1)
    if wants_json():
        print_json(task)
