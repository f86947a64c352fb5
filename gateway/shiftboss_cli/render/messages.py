"""Says what has become of a message that was sent to a task."""

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.approvals import PLAN, asks
from shiftboss_cli.render.output import full_stop, remark
from shiftboss_cli.render.tasks import HOLDING, describe_status, pause_end
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY, is_archived
from shiftboss_common.text.plain import counted


def report_withdrawal(before: Task, task: Task, *, now: bool) -> None:
    if asks(before) and not asks(task) and (now or before.pending_approval.kind == PLAN):
        what = "plan" if before.pending_approval.kind == PLAN else "request"
        remark(f"The {what} of task {task.id} is withdrawn.")


def describe_sending(before: Task, task: Task, *, now: bool = False) -> str:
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
        return f"{name} gets the message now."
    return f"Queued for the end of task {task.id}'s turn{in_all}."
