"""Keeps a schedule's record of its occurrences, and acts on what came of them."""

from collections.abc import Sequence
from datetime import datetime

from shiftboss.scheduler.v1 import schedules_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.schedules_pb2 import Occurrence, OccurrenceOutcome, Schedule
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_review,
    has_unreviewed_changes,
    is_archived,
)
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import archive
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.notify import machine_notices
from shiftboss_scheduler.notify.outbox import Notice
from shiftboss_scheduler.store import tasks

_KEPT = 10
_MAX_UNFINISHED = 20
_FAILURES_TO_PAUSE = 3
_REASON_CHARACTERS = 500
_UNFINISHED, _SKIPPED = pb.OCCURRENCE_OUTCOME_UNFINISHED, pb.OCCURRENCE_OUTCOME_SKIPPED
_GOOD = (pb.OCCURRENCE_OUTCOME_SUCCEEDED, pb.OCCURRENCE_OUTCOME_UNCHANGED)
_BAD = (pb.OCCURRENCE_OUTCOME_FAILED, pb.OCCURRENCE_OUTCOME_REFUSED)
_NEVER_STARTS = (task_pb2.WAIT_CODE_TOO_LATE, task_pb2.WAIT_CODE_DEPENDENCY_FAILED)


def obstacle(tx: Transaction, schedule: Schedule, *, overlap: bool) -> str:
    """Return why no occurrence may be queued now, as a sentence, or ""."""
    unfinished = [one for one in schedule.occurrences if one.outcome == _UNFINISHED]
    if overlap:
        is_full = len(unfinished) >= _MAX_UNFINISHED
        return f"{_MAX_UNFINISHED} of its occurrences are unfinished." if is_full else ""
    for occurrence in [*_last_queued(schedule), *unfinished]:
        found = _tasks_of(tx, occurrence)
        if live := _live(found):
            return f"Task {live[0].id} is unfinished."
        for task in filter(awaits_review, found):
            # An empty branch that a failure left holds nothing up, or no third failure could come.
            if has_unreviewed_changes(task) or task.state == task_pb2.TASK_STATE_SUCCEEDED:
                return f"Task {task.id} awaits review."
    return ""


def note_queued(tx: Transaction, schedule: Schedule, due: datetime, ids: Sequence[str]) -> None:
    for occurrence in _last_queued(schedule):
        for task in _stranded(_tasks_of(tx, occurrence)):
            note = f"Archived, since it could not start, and task {ids[0]} takes its place."
            archive.archive(tx, task.id, note)
    _add(schedule, Occurrence(due_time=to_timestamp(due), outcome=_UNFINISHED, tasks=ids))


def note_skipped(schedule: Schedule, due: datetime, reason: str) -> None:
    if schedule.occurrences and schedule.occurrences[0].outcome == _SKIPPED:
        del schedule.occurrences[0]
    _add(schedule, Occurrence(due_time=to_timestamp(due), outcome=_SKIPPED, reason=reason))


def note_refused(tx: Transaction, schedule: Schedule, due: datetime, reason: str) -> None:
    occurrence = Occurrence(due_time=to_timestamp(due), outcome=pb.OCCURRENCE_OUTCOME_REFUSED)
    occurrence.reason = one_line(reason, _REASON_CHARACTERS)
    _add(schedule, occurrence)
    _count(tx, schedule, occurrence)


def settle(tx: Transaction, schedule: Schedule) -> None:
    """Record the outcome of each occurrence that has ended. The caller saves the schedule."""
    last = _last_queued(schedule)
    for occurrence in reversed(schedule.occurrences):
        # A person may have retried the last one's failed task.
        may_recover = occurrence.outcome == pb.OCCURRENCE_OUTCOME_FAILED and occurrence in last
        if occurrence.outcome != _UNFINISHED and not may_recover:
            continue
        found = _tasks_of(tx, occurrence)
        outcome = _outcome(found, len(occurrence.tasks))
        if outcome == _UNFINISHED or (may_recover and outcome not in _GOOD):
            continue
        occurrence.outcome = outcome
        _count(tx, schedule, occurrence)
        for task in found:
            if _leaves_nothing(tx, task):
                archive.archive(tx, task.id, "Archived, since it left nothing to review.")


def pause(schedule: Schedule, reason: str) -> None:
    schedule.pause_reason, schedule.wait_reason = reason, ""
    schedule.ClearField("next_time")


def pause_and_notify(tx: Transaction, schedule: Schedule, reason: str) -> None:
    pause(schedule, reason)
    facts = {"schedule": schedule.id, "detail": reason}
    machine_notices.queue(tx.db, Notice("schedule_paused", tx.now, facts))


def _count(tx: Transaction, schedule: Schedule, ended: Occurrence) -> None:
    if ended.outcome in _GOOD:
        schedule.failure_count = 0
    elif ended.outcome in _BAD:
        schedule.failure_count += 1
        if schedule.failure_count >= _FAILURES_TO_PAUSE and not schedule.pause_reason:
            # A task's own words stay out, since deleting the task must leave none of them.
            failed = [task.id for task in _tasks_of(tx, ended) if _has_failed(task)]
            last = ended.reason or f"`shiftboss show {failed[0]}` has the last failure."
            pause_and_notify(
                tx, schedule, f"It failed {schedule.failure_count} times in a row. {last}"
            )


def _add(schedule: Schedule, occurrence: Occurrence) -> None:
    schedule.occurrences.insert(0, occurrence)
    for index in reversed(range(_KEPT, len(schedule.occurrences))):
        if schedule.occurrences[index].outcome != _UNFINISHED:
            del schedule.occurrences[index]


def _last_queued(schedule: Schedule) -> list[Occurrence]:
    return [one for one in schedule.occurrences if one.tasks][:1]


def _tasks_of(tx: Transaction, occurrence: Occurrence) -> list[Task]:
    return [task for id in occurrence.tasks if (task := tasks.find(tx.db, id))]


def _stranded(found: Sequence[Task]) -> list[Task]:
    """Return the tasks with no work to review that cannot start unless a person steps in."""
    queued = (task for task in found if task.state == task_pb2.TASK_STATE_QUEUED)
    waiting = [task for task in queued if not has_unreviewed_changes(task)]
    ids = {task.id for task in waiting if task.wait_code in _NEVER_STARTS}
    while behind := {task.id for task in waiting if not ids.isdisjoint(task.after)} - ids:
        ids |= behind
    return [task for task in waiting if task.id in ids]


def _live(found: Sequence[Task]) -> list[Task]:
    stranded = {task.id for task in _stranded(found)}
    return [task for task in found if task.state not in ENDED and task.id not in stranded]


def _outcome(found: Sequence[Task], queued: int) -> OccurrenceOutcome.ValueType:
    if _live(found):
        return _UNFINISHED
    succeeded = {task.id for task in found if task.state == task_pb2.TASK_STATE_SUCCEEDED}
    others = [task for task in found if succeeded.isdisjoint(task.attempts.tasks or [task.id])]
    if any(map(_has_failed, others)):
        return pb.OCCURRENCE_OUTCOME_FAILED
    if others or len(found) < queued:
        return pb.OCCURRENCE_OUTCOME_CANCELLED
    if all(map(_is_unchanged, found)):
        return pb.OCCURRENCE_OUTCOME_UNCHANGED
    return pb.OCCURRENCE_OUTCOME_SUCCEEDED


def _has_failed(task: Task) -> bool:
    """Return whether a task has failed, or failed and has not been able to retry."""
    return task.state == task_pb2.TASK_STATE_FAILED or bool(task.failure_code)


def _is_unchanged(task: Task) -> bool:
    changes = task.changes
    wrote_files = changes.ignored_paths or changes.kept_folder
    return changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES and not wrote_files


def _leaves_nothing(tx: Transaction, task: Task) -> bool:
    # An agent that worked in place may have changed anything, so its task stays in sight.
    is_plain_command = task.agent == SHELL and task.checkout == work_pb2.CHECKOUT_IN_PLACE
    return (
        task.state == task_pb2.TASK_STATE_SUCCEEDED
        and (_is_unchanged(task) or is_plain_command)
        and not (task.denials or task.assumptions.questions)
        and not (task.queued_message_count or task.HasField("attachment"))
        # Archiving it would archive the tasks that it spawned.
        and all(one.detached or is_archived(one) for one in tasks.children_of(tx.db, task.id))
    )
