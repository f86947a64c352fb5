"""Sums up what has happened since a person last reviewed, and what is left for them."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from shiftboss.scheduler.v1 import merge_pb2, pause_pb2, task_pb2
from shiftboss.scheduler.v1.review_pb2 import (
    GetReviewSummaryRequest,
    ListReviewsRequest,
    ReviewSummary,
    StuckTask,
)
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task, Usage
from shiftboss_common.contracts.task_states import LONG_WAITS, UNFINISHED, is_merged
from shiftboss_common.text.plain import enum_word, listing, one_line
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change.passes import explained
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.merges import triage
from shiftboss_scheduler.store import merges, review_marks, reviews, tasks, usage, workspaces

# A person lists the reviews many times in a morning, and wants to read of the same night each time.
_SAME_REVIEW = timedelta(hours=1)
_MOST_LISTED = 100
_MOST_COUNTED = 1000
_REASON_CHARACTERS = 500
# A person has chosen these waits, so they are no news.
_CHOSEN = {task_pb2.WAIT_CODE_START_TIME, task_pb2.WAIT_CODE_AFTER_ANY, task_pb2.WAIT_CODE_DEFERRED}
_STUCK_WAITS = {*LONG_WAITS, task_pb2.WAIT_CODE_NEEDS_INPUT} - _CHOSEN


def start_review(tx: Transaction) -> None:
    review_marks.save(tx.db, review_marks.PREVIOUS, _last_review(tx))
    now = ReviewSummary(since_time=to_timestamp(tx.now), usage=usage.total(tx.db))
    review_marks.save(tx.db, review_marks.LATEST, now)


def summary_of(tx: Transaction, request: GetReviewSummaryRequest | None = None) -> ReviewSummary:
    request = request or GetReviewSummaryRequest()
    place: dict[str, Any] = {"workspace": request.workspace, "project": request.project}
    if request.workspace:
        workspaces.get_workspace(tx.db, request.workspace)
    summary = _last_review(tx)
    since, spent = from_timestamp(summary.since_time), _since(summary.usage, usage.total(tx.db))
    summary.usage.CopyFrom(spent)
    if request.workspace or request.project:  # Usage is kept by account and day.
        summary.ClearField("usage")

    landed = list(_landed(tx, request, since))
    summary.landed_count, summary.landed_tasks[:] = len(landed), landed[:_MOST_LISTED][::-1]

    statuses = triage.Triage(tx)
    awaiting = reviews.awaiting(tx.db, ListReviewsRequest(**place))
    groups = Counter(statuses.status(tasks.get(tx.db, id)).group for id in awaiting)
    summary.ready_count = groups[triage.READY]
    summary.needs_a_look_count = groups[triage.NEEDS_A_LOOK]
    summary.in_progress_count = groups[triage.IN_PROGRESS]

    unfinished = ListTasksRequest(states=UNFINISHED, **place)
    waiting, waiting_count = tasks.sample(tx.db, unfinished, _STUCK_WAITS, _MOST_LISTED)
    ended = tasks.ended_without_branch(tx.db, ListTasksRequest(**place), _MOST_COUNTED)
    ended = [task for task in reversed(ended) if _went_wrong(task, since)]
    summary.stuck_count = waiting_count + len(ended)
    summary.stuck_tasks.extend(map(_stuck, [*explained(tx, waiting), *ended][:_MOST_LISTED]))
    summary.unfinished_count = tasks.count(tx.db, unfinished) - waiting_count
    return summary


def _last_review(tx: Transaction) -> ReviewSummary:
    latest = review_marks.get(tx.db, review_marks.LATEST)
    is_under_way = tx.now - from_timestamp(latest.since_time) < _SAME_REVIEW
    return review_marks.get(tx.db, review_marks.PREVIOUS) if is_under_way else latest


def _since(before: Usage, now: Usage) -> Usage:
    return Usage(
        input_tokens=now.input_tokens - before.input_tokens,
        output_tokens=now.output_tokens - before.output_tokens,
        cost_usd=now.cost_usd - before.cost_usd if now.cost_usd > before.cost_usd else None,
    )


def _landed(tx: Transaction, request: GetReviewSummaryRequest, since: datetime) -> Iterator[str]:
    """Yield the ids, latest first."""
    for _, id in merges.page(tx.db, request.project, ended=True, past=None, size=_MOST_COUNTED):
        task = tasks.get(tx.db, id)
        if from_timestamp(task.merge.end_time) <= since:
            return
        has_landed = task.merge.state == merge_pb2.MERGE_STATE_LANDED and is_merged(task)
        if has_landed and request.workspace in ("", task.workspace):
            yield task.id


def _went_wrong(task: Task, since: datetime) -> bool:
    is_bad = task.state == task_pb2.TASK_STATE_FAILED or task.denials or task.assumptions.questions
    return bool(is_bad) and from_timestamp(task.end_time) > since


def _stuck(task: Task) -> StuckTask:
    cause, reason = enum_word(task_pb2.WaitCode, task.wait_code), task.wait_reason
    if task.pause.cause == pause_pb2.PAUSE_CAUSE_USAGE_LIMIT:
        cause = "usage limit"
    elif task.state == task_pb2.TASK_STATE_FAILED:
        cause, reason = "failed", task.end_reason
    elif task.HasField("end_time") and not task.denials:
        cause, reason = "assumed", f"it had to decide: {' '.join(task.assumptions.questions)}"
    elif task.HasField("end_time"):
        cause, reason = "denied", f"it was denied {listing(task.denials)}"
    reason = one_line(reason, _REASON_CHARACTERS)
    return StuckTask(task=task.id, title=task.title, agent=task.agent, cause=cause, reason=reason)
