"""Has a reviewer rank a task's attempts, and records its ranking on each."""

from collections.abc import Mapping, Sequence

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_review,
    awaits_verdict,
    has_unreviewed_changes,
    in_merge_queue,
)
from shiftboss_common.contracts.verdicts import TEXT_CHARACTERS
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change import merge_entries, reviewers, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import tasks

_SETTLING = (
    scheduler_pb2.TASK_EVENT_KIND_ENDED,
    scheduler_pb2.TASK_EVENT_KIND_REVIEWED,
    scheduler_pb2.TASK_EVENT_KIND_ARCHIVED,
)


def on_request(tx: Transaction, task: Task, agent: str) -> None:
    if not task.attempts.tasks:
        raise FailedPrecondition(
            f"Task {task.id} is not one of several attempts; `shiftboss run --each` starts some.",
            reason="NO_ATTEMPTS",
        )
    if ranker := task.attempts.ranking_task:
        raise FailedPrecondition(
            f"Task {ranker} is ranking the attempts already; wait for that, or end it with"
            f" `shiftboss cancel {ranker}`.",
            reason="REVIEW_PENDING",
        )
    attempts = _attempts(tx, task)
    if len(candidates := _candidates(attempts)) < 2:
        raise FailedPrecondition(
            "A ranking takes two attempts that have ended with changes to review;"
            f" `shiftboss compare {task.id}` shows how they stand.",
            reason="NO_ATTEMPTS",
        )
    _record(tx, attempts, ranker=reviewers.start(tx, agent, candidates))


def follow(tx: Transaction, task: Task, kind: TaskEventKind.ValueType) -> None:
    """Drop a ranking that an attempt's event has outdated, and start one that has become due."""
    if not (attempts := _attempts(tx, task)):
        return
    candidates, ranker = _candidates(attempts), task.attempts.ranking_task
    # The merge queue has an attempt mended only once that has been chosen.
    runs_again = task.state not in ENDED and not in_merge_queue(task)
    is_ranked = bool(task.attempts.rank) or task.id in _ranked_by(tx, ranker)
    if (runs_again and is_ranked) or (ranker and len(candidates) < 2):
        _drop(tx, attempts, ranker)
    elif kind in _SETTLING and task.reviewer and _is_due(attempts, _ranked_by(tx, ranker)):
        _drop(tx, attempts, ranker)
        try:
            _record(tx, attempts, ranker=reviewers.start(tx, task.reviewer, candidates))
        except ShiftbossError as error:
            _record(tx, attempts, problem=f"The reviewer could not be queued. {error}")


def forget(tx: Transaction, task: Task) -> None:
    """Drop a ranking that is about other work than an attempt has now."""
    if attempts := _attempts(tx, task):
        _drop(tx, attempts, task.attempts.ranking_task)


def collect(tx: Transaction, ranker: Task) -> None:
    ranked = (tasks.find(tx.db, work.task) for work in ranker.reviewing.works)
    task = next(filter(None, ranked), None)
    if not (task and task.attempts.ranking_task == ranker.id):
        return
    ranking = enumerate(ranker.reviewing.verdict.ranking, 1)
    places = {one.task: (rank, one.reason) for rank, one in ranking}
    problem = "" if places else reviewers.why_no_verdict(ranker)
    _record(tx, _attempts(tx, task), places=places, problem=problem)


def _attempts(tx: Transaction, task: Task) -> list[Task]:
    return [found for id in task.attempts.tasks if (found := tasks.find(tx.db, id))]


def _candidates(attempts: Sequence[Task]) -> list[Task]:
    return [one for one in attempts if awaits_review(one) and has_unreviewed_changes(one)]


def _ranked_by(tx: Transaction, ranker: str) -> list[str]:
    found = tasks.find(tx.db, ranker) if ranker else None
    return [work.task for work in found.reviewing.works] if found else []


def _is_due(attempts: Sequence[Task], being_ranked: Sequence[str]) -> bool:
    if any(one.state not in ENDED or awaits_verdict(one) for one in attempts):
        return False
    if any(one.attempts.chosen or _is_picked(one) for one in attempts):
        return False
    candidates = _candidates(attempts)
    left_out = [one for one in candidates if not (one.attempts.rank or one.id in being_ranked)]
    return len(candidates) > 1 and bool(left_out)


def _is_picked(attempt: Task) -> bool:
    return in_merge_queue(attempt) and not attempt.merge.automatic


def _drop(tx: Transaction, attempts: Sequence[Task], ranker: str) -> None:
    _record(tx, attempts)
    if ranker:
        reviewers.stop(tx, ranker)


def _record(
    tx: Transaction,
    attempts: Sequence[Task],
    *,
    ranker: str = "",
    places: Mapping[str, tuple[int, str]] | None = None,
    problem: str = "",
) -> None:
    """Replace the ranking of all the attempts."""
    for task in attempts:
        own = task.attempts
        rank, reason = (places or {}).get(task.id, (0, one_line(problem, TEXT_CHARACTERS)))
        if (own.ranking_task, own.rank, own.rank_reason) != (ranker, rank, reason):
            own.ranking_task, own.rank, own.rank_reason = ranker, rank, reason
            note = f"Ranked {rank} of {len(places)}. {reason}" if places and rank else reason
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    merge_entries.wake(tx, attempts[0].project)
