"""The transactions that tie an issue to its task."""

from collections.abc import Sequence

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_LANDED, MERGE_STATE_LANDING
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.source_pb2 import Source
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_review,
    awaits_verdict,
    in_merge_queue,
    is_archived,
)
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change import agent_reviews, lifecycle, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.forges.contract import Issue
from shiftboss_scheduler.merges import entries
from shiftboss_scheduler.sources.issues.status import is_in_hand
from shiftboss_scheduler.store import issues, tasks
from shiftboss_scheduler.store.issues import TrackedIssue
from shiftboss_scheduler.store.sources import repository_key


def tasks_of(tx: Transaction, tracked: TrackedIssue) -> list[Task]:
    return [task for id in tracked.task_ids if (task := tasks.find(tx.db, id))]


def holder_of(tx: Transaction, tracked: TrackedIssue) -> Task | None:
    return next(filter(is_in_hand, tasks_of(tx, tracked)), None)


def link(
    tx: Transaction, ids: Sequence[str], *, issue: Issue, source: Source, key: str, has_status: bool
) -> None:
    """Make new tasks the issue's. For an issue that a person named, `source` has no id or label."""
    tracked = issues.get(tx.db, repository_key(source.repository_url), issue.number)
    if (holder := holder_of(tx, tracked)) and holder.id not in ids:
        raise FailedPrecondition(
            f"Issue {issue.number} already has task {holder.id}; to start again, first run"
            f" `shiftboss archive {holder.id}`.",
            reason="ISSUE_HAS_TASK",
        )
    tracked.first_task, tracked.task_count = int(ids[0]), len(ids)
    tracked.repository_url, tracked.project = source.repository_url, source.project
    tracked.source, tracked.label, tracked.key = source.id, source.label, key
    tracked.issue_time, tracked.has_status = issue.update_time.timestamp(), has_status
    tracked.watched, tracked.settled, tracked.posted_end = True, False, False
    if source.label:
        tracked.used[source.label] = key
        tracked.passed_over.pop(source.label, None)
    issues.save(tx.db, tracked)


def use_up(tx: Transaction, seen: TrackedIssue, label: str, key: str, why: str) -> None:
    """Record that a labelling is never to start a task."""
    tracked = issues.get(tx.db, seen.repository, seen.number)
    tracked.used[label], tracked.passed_over[label] = key, why
    issues.save(tx.db, tracked)


def withdraw(tx: Transaction, seen: TrackedIssue, reason: str) -> None:
    """Cancel an issue's unfinished tasks. This happens once, so that a person can retry them."""
    if not (tracked := _if_same_task(tx, seen)) or not tracked.watched:
        return
    tracked.watched = False
    issues.save(tx.db, tracked)
    for id in tracked.task_ids:
        if not (task := tasks.find(tx.db, id)):  # Read now, since stopping one can change another.
            continue
        # The merge of its own work closes the issue, perhaps while the task is running again.
        is_delivered = task.pull_request.url or task.merge.state == MERGE_STATE_LANDED
        if is_delivered or task.changes.merge_commit or task.merge.state == MERGE_STATE_LANDING:
            continue
        if task.state not in ENDED:
            lifecycle.cancel(tx, task.id, reason=reason)
        elif task.state == TASK_STATE_SUCCEEDED and awaits_review(task):
            _stop_delivery(tx, task, reason)


def _stop_delivery(tx: Transaction, task: Task, reason: str) -> None:
    """Stop all that would happen to a finished task unasked. A person's own merge goes on."""
    if task.open_pull_request or task.auto_merge:
        task.open_pull_request = task.auto_merge = False
        if task.pull_request.HasField("push"):
            task.pull_request.ClearField("push")
        note = f"{reason} Its work is neither pushed nor merged unless you ask."
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, note)
    if in_merge_queue(task) and task.merge.automatic:
        entries.refuse(tx, task, "MERGE_CANCELLED", reason)
    if awaits_verdict(task):
        agent_reviews.stop(tx, task, reason)


def note_comment(tx: Transaction, seen: TrackedIssue, id: str, text: str, has_ended: bool) -> None:
    tracked = issues.get(tx.db, seen.repository, seen.number)
    tracked.comment_id, tracked.posted = id, text
    tracked.posted_end = has_ended and tracked.first_task == seen.first_task
    issues.save(tx.db, tracked)


def is_over(attempts: Sequence[Task]) -> bool:
    return all(is_archived(task) and task.state in ENDED for task in attempts)


def set_settled(tx: Transaction, seen: TrackedIssue, settled: bool) -> None:
    if tracked := _if_same_task(tx, seen):
        tracked.settled, tracked.watched = settled, tracked.watched and not settled
        issues.save(tx.db, tracked)


def _if_same_task(tx: Transaction, seen: TrackedIssue) -> TrackedIssue | None:
    """Read a record again. A person may have given the issue a new task since it was seen."""
    tracked = issues.get(tx.db, seen.repository, seen.number)
    return tracked if tracked.first_task == seen.first_task else None
