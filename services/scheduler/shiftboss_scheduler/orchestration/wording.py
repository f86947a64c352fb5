"""The phrases about tasks in the news and the digest. All that a task wrote is marked as data."""

from shiftboss.scheduler.v1.approval_pb2 import APPROVAL_KIND_PLAN
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.questions import QUESTION, in_one_line
from shiftboss_common.contracts.task_states import has_unreviewed_changes
from shiftboss_common.text.quoting import as_data

_TITLE_CHARACTERS = 80


def named(id: str, title: str) -> str:
    return f"Task {id} {as_data(title, _TITLE_CHARACTERS)}"


def asks(task: Task, limit: int) -> str:
    asked = task.pending_approval
    if asked.kind == APPROVAL_KIND_PLAN:
        return "needs input: its plan awaits approval."
    if asked.kind == QUESTION:
        return f"needs input: it asks {as_data(in_one_line(asked), limit)}"
    return f"needs a person's answer to {as_data(asked.command or asked.title, limit)}"


def finished(task: Task, limit: int) -> str:
    unreviewed = has_unreviewed_changes(task)
    review = " Its work awaits a person's review." if unreviewed else ""
    said = f" It said last: {as_data(task.last_message, limit, keep_end=True)}"
    return f"finished.{review}{said if task.last_message else ''}"


def failed(task: Task, limit: int) -> str:
    return f"failed: {as_data(task.end_reason, limit)}"
