"""What the pages show and offer for a task's merge."""

from collections.abc import Iterable

from shiftboss.scheduler.v1 import merge_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_review,
    in_merge_queue,
    is_merged,
    left_queue_with_this_work,
)
from shiftboss_common.git.branch_names import is_generated_for

_NOT_IN_BASE = (
    work_pb2.REVIEW_STATE_UNREVIEWED,
    work_pb2.REVIEW_STATE_CLOSED,
    work_pb2.REVIEW_STATE_REVERTED,
)


def can_merge(task: Task) -> bool:
    has_work = task.state in ENDED and task.changes.review_state in _NOT_IN_BASE
    return has_work and not in_merge_queue(task)


def can_revert(task: Task) -> bool:
    return is_merged(task) and task.state in ENDED and not in_merge_queue(task)


def can_send_back(task: Task) -> bool:
    """Return whether another run could mend what keeps the task out of its base."""
    conflicts = bool(task.changes.conflicting_paths)
    if task.agent == "shell":
        return conflicts and is_generated_for(task.id, task.branch)
    return conflicts or refusal(task) == "CHECK_FAILED"


def includable(task: Task) -> list[str]:
    """Return the task's uncommitted paths that a button can add to its branch."""
    if not (awaits_review(task) and task.worktree) or in_merge_queue(task):
        return []
    # A form trims its values and splits them at newlines, so it would send another name for these.
    names = (*task.changes.ignored_paths, *task.changes.left_out_paths)
    return [name for name in names if name.isprintable() and name == name.strip()]


def refusal(task: Task) -> str:
    """Return why the task left the queue, or "" if it has since run again or been merged."""
    entry = task.merge
    if entry.state != merge_pb2.MERGE_STATE_REFUSED:
        return ""
    if entry.revert:
        return entry.refusal_code if is_merged(task) else ""
    return entry.refusal_code if left_queue_with_this_work(task) and can_merge(task) else ""


def is_refused(task: Task) -> bool:
    """Return whether the queue refused the task. Taking it out was a person's own choice."""
    return refusal(task) not in ("", "MERGE_CANCELLED")


def by_base(entries: Iterable[Task]) -> list[list[Task]]:
    """Split the entries into their queues, keeping the order."""
    queues: dict[tuple[str, str], list[Task]] = {}
    for task in entries:
        queues.setdefault((task.project, task.base), []).append(task)
    return list(queues.values())
