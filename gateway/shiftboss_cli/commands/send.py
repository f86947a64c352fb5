import click

from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.tasks import get_task
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.args.task_options import prompt_of
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.approvals import PLAN, asks
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import HOLDING, describe_status, pause_end
from shiftboss_cli.render.work import report_teardown_wait
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY, is_archived
from shiftboss_common.text.plain import counted


@subcommand(
    "send",
    'shiftboss send 3 "add a test for the empty list too"',
    'shiftboss send 3 --now "stop: that is the wrong branch"',
    "shiftboss send 3 - < review.md",
)
@click.argument("id", type=TEXT)
@click.argument("text", type=TEXT)
@click.option("--now", is_flag=True, help="Interrupt its turn, and go before other messages.")
@pass_client
def command(client: Client, id: str, text: str, now: bool) -> None:
    """Tell a task's agent something, at the end of its turn.

    A paused task gets it on resuming. A finished or archived one is queued again, in the same
    conversation. A dash as TEXT reads standard input.
    """
    request = SendMessageRequest(id=id, text=prompt_of(text, "message"), now=now)
    before = get_task(client, id)
    report_teardown_wait(before)
    task = client.scheduler.SendMessage(request)
    if wants_json():
        print_json(task)
        return
    if asks(before) and not asks(task) and (now or before.pending_approval.kind == PLAN):
        what = "plan" if before.pending_approval.kind == PLAN else "request"
        remark(f"The {what} of task {task.id} is withdrawn.")
    remark(_describe_result(before, task, now))


def _describe_result(before: Task, task: Task, now: bool) -> str:
    name, count = f"Task {task.id}", counted(task.queued_message_count, "message")
    in_all = f" ({count} in all)" if task.queued_message_count > 1 else ""
    if task.pause.state in HOLDING:
        return f"{name} is paused {pause_end(task.pause)}, with {count} held for when it goes on."
    if before.state in ENDED:
        was = "was archived" if is_archived(before) else "had ended"
        return full_stop(f"{name} {was}, so it is queued again, and {describe_status(task)}")
    if asks(task):
        return (
            f"Queued for the end of the turn{in_all}, but task {task.id} needs input first;"
            f" `shiftboss show {task.id}` has its request."
        )
    if task.state not in UNDER_WAY:
        return full_stop(f"Queued{in_all}. {name} {describe_status(task)}")
    if before.pending_approval.kind == PLAN:
        return f"{name} takes the message, and plans again."
    if now:
        return f"{name} is interrupted, and takes the message next."
    return f"Queued for the end of task {task.id}'s turn{in_all}."
