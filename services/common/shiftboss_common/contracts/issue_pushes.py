"""When the work of an issue's task is not pushed unasked.

Anyone may have written the issue, and CI runs what is pushed outside the sandbox, with secrets.
"""

from shiftboss.scheduler.v1.flag_pb2 import FLAG_KIND_PROTECTED_PATH, FLAG_KIND_SECRET
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts.flags import summarised
from shiftboss_common.contracts.following import has_open_pull_request
from shiftboss_common.contracts.task_states import (
    awaits_review,
    awaits_verdict,
    has_unreviewed_changes,
)

_HOLDING = {FLAG_KIND_PROTECTED_PATH, FLAG_KIND_SECRET}


def objection(task: Task) -> str:
    """A flag that was pushed before counts again, since it is the same for a further edit."""
    changes = task.changes
    if not task.trigger.issue_url or changes.head_commit == task.pull_request.pushed_commit:
        return ""
    if not changes.HasField("scan"):
        return "its diff could not be scanned"
    holding = _HOLDING - set(task.accepted_flags)
    flags = [one for one in changes.scan.flags if one.kind in holding]
    return f"it {summarised(flags)}" if flags else ""


def hold_after(source: Task, task: Task) -> str:
    """Return the hold of a task whose push would publish an earlier task's waiting work."""
    if not (why := objection(source)):
        return ""
    return (
        f"was not pushed, since it builds on task {source.id}, which comes from an issue, and"
        f" {why}; read `shiftboss diff {source.id}`, and then `shiftboss pr {task.id}` pushes both"
    )


def hold_on_push(task: Task) -> str:
    """Return why a task waits for a person to push it, as a clause whose subject is the task."""
    is_done = task.state == TASK_STATE_SUCCEEDED and not awaits_verdict(task)
    if not (is_done and awaits_review(task)):
        return ""
    if task.following.hold and not task.pull_request.url:  # It is from `hold_after`.
        return task.following.hold
    if not task.trigger.issue_url:
        return ""
    pull, why = task.pull_request, objection(task)
    # With no objection left, as after a `discard`, nothing but a person starts the first push.
    waits = why if has_open_pull_request(task) else task.open_pull_request and not pull.url
    if not waits or pull.HasField("push") or not has_unreviewed_changes(task):
        return ""
    cause = f", since it comes from an issue and {why}" if why else ""
    return (
        f"was not pushed{cause}; read `shiftboss diff {task.id}`, and then"
        f" `shiftboss pr {task.id}` pushes it"
    )
