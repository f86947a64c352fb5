"""Where an issue's task stands. This is posted in public, so it is made only of fixed words."""

from collections.abc import Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.issue_pushes import hold_on_push
from shiftboss_common.contracts.task_states import (
    ENDED,
    has_unreviewed_changes,
    in_merge_queue,
    is_archived,
    is_merged,
    is_reverted,
)

_OF_STATES = {
    task_pb2.TASK_STATE_QUEUED: ("queued", "is queued"),
    task_pb2.TASK_STATE_STARTING: ("running", "is running"),
    task_pb2.TASK_STATE_RUNNING: ("running", "is running"),
    task_pb2.TASK_STATE_NEEDS_INPUT: ("needs input", "needs input from its owner"),
    task_pb2.TASK_STATE_PAUSED: ("paused", "is paused"),
    task_pb2.TASK_STATE_FAILED: ("failed", "has failed"),
    task_pb2.TASK_STATE_CANCELLED: ("cancelled", "was cancelled"),
}


@dataclass(frozen=True)
class Status:
    word: str
    sentence: str
    has_ended: bool


def is_in_hand(task: Task) -> bool:
    """Return whether a task keeps its issue from getting another."""
    if task.HasField("cancel_time") or is_archived(task):
        return False
    has_work = task.state == task_pb2.TASK_STATE_SUCCEEDED and has_unreviewed_changes(task)
    has_pull = task.pull_request.state == work_pb2.PULL_REQUEST_STATE_OPEN
    return task.state not in ENDED or has_work or has_pull


def foremost(attempts: Sequence[Task]) -> Task:
    """Return the attempt that speaks for all."""
    return max(
        attempts,
        key=lambda task: (
            is_merged(task) or is_reverted(task),
            bool(task.pull_request.url),
            task.state not in ENDED,
            is_in_hand(task),
        ),
    )


def status_of(attempts: Sequence[Task]) -> Status:
    """`attempts` are those that have not been deleted."""
    if not attempts:
        return Status("deleted", "The Shiftboss task for this issue was cancelled.", True)
    task = foremost(attempts)
    word, phrase = _words(task)
    link = f" Pull request: {task.pull_request.url}" * bool(task.pull_request.url)
    return Status(word, f"Shiftboss task {task.id} {phrase}.{link}", task.state in ENDED)


def _words(task: Task) -> tuple[str, str]:
    pull = task.pull_request.state
    if task.state in ENDED and is_merged(task):
        is_local = pull != work_pb2.PULL_REQUEST_STATE_MERGED
        return "merged", "was merged" + " in its owner's clone of the repository" * is_local
    if task.state in _OF_STATES:
        return _OF_STATES[task.state]
    if is_reverted(task):
        return "reverted", "was merged, and then reverted"
    if hold_on_push(task):
        return "not pushed", "has finished, and its owner must read its work before it is pushed"
    if pull == work_pb2.PULL_REQUEST_STATE_OPEN:
        return "pull request", "has opened a pull request"
    if task.changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES:
        return "no changes", "has finished without changing anything"
    if task.checkout == work_pb2.CHECKOUT_WORKTREE and not is_in_hand(task):
        return "rejected", "has finished, and its work was not merged"
    if in_merge_queue(task):
        return "merging", "has finished, and waits to be merged"
    return "finished", "has finished, and awaits review"
