"""Records what a runner found when it was to remove a worktree that a person still needs."""

from datetime import timedelta

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UNARCHIVED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_archived
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.change import saving
from shiftboss_scheduler.change.transaction import Transaction

_SOONEST, _LATEST = timedelta(seconds=2), timedelta(minutes=5)


def note(task: Task, machine: str, result: RepoOpResult) -> str:
    """Set or clear why a machine keeps the worktree, and return that if it is news.

    The caller saves the task.
    """
    before = task.kept_worktrees.pop(machine, "")
    if not result.why_kept:
        return ""
    sentence = f"Its worktree on {machine} stays, since {result.why_kept}."
    task.kept_worktrees[machine] = sentence
    return "" if sentence == before else sentence


def delay(tx: Transaction, task: Task) -> timedelta:
    """Return how long to wait before the next look, which is longer the longer it has stayed."""
    waited = tx.now - from_timestamp(task.archive_time) if is_archived(task) else _LATEST
    return min(max(waited / 4, _SOONEST), _LATEST)


def return_to_review(tx: Transaction, task: Task) -> None:
    for name in ("archive_time", "teardown", "kept_worktrees"):
        task.ClearField(name)
    said = "Back in review, since its worktree has new work."
    saving.record(tx, task, TASK_EVENT_KIND_UNARCHIVED, said)
