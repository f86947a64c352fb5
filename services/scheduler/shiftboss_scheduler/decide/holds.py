"""Holds: the reasons for waiting that come from the task itself, and not from the machines."""

from collections.abc import Mapping
from datetime import datetime

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss.scheduler.v1 import merge_pb2, pause_pb2, task_pb2
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE, Column
from shiftboss.scheduler.v1.pause_pb2 import Actor, Pause
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.plain import enum_word, listing, one_line
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide.board import PUT_OFF
from shiftboss_scheduler.decide.model import Wait

RESTARTABLE_FAILURES = (task_pb2.FAILURE_CODE_CRASHED, task_pb2.FAILURE_CODE_STALLED)
# In place of the state of a dependency that is one of several attempts, until one is chosen.
UNCHOSEN, NO_ATTEMPT_LEFT = -1, -2
_IDS_NAMED = 5
_CAUSE_CHARACTERS = 200
_GIVEN_UP = {task_pb2.TASK_STATE_FAILED: "failed", task_pb2.TASK_STATE_CANCELLED: "was cancelled"}
# From the highest rank down.
ACTORS = {
    pause_pb2.ACTOR_PERSON: "a person",
    pause_pb2.ACTOR_ORCHESTRATOR: "the orchestrator",
    pause_pb2.ACTOR_SCHEDULER: "the scheduler",
}


def hold(task: Task, after: Mapping[str, int], now: datetime) -> Wait | None:
    """Return why a queued task may not start yet. `after` has the state of each dependency."""
    if task.HasField("attachment"):
        return Wait(task_pb2.WAIT_CODE_ATTACHED, attachment_text(task, now))
    if by_card := _card_wait(task):
        return by_card
    if (last := last_start(task)) and last <= now:
        return Wait(
            task_pb2.WAIT_CODE_TOO_LATE,
            f"its time to start ran out {format_duration(now - last)} ago;"
            f" `shiftboss edit {task.id} --until` gives it more",
        )
    if not _is_being_mended(task) and (by_dependency := _dependency_wait(after)):
        return by_dependency
    if (due := from_timestamp(task.earliest_start_time)) > now:
        return Wait(
            task_pb2.WAIT_CODE_START_TIME, f"its time comes in {format_duration(due - now)}", due
        )
    if (due := from_timestamp(task.retry_time)) > now:
        if task.start_conflict:
            return Wait(task_pb2.WAIT_CODE_CONFLICT, task.start_conflict, due)
        restart = task.failure_code in RESTARTABLE_FAILURES
        what = "its restart" if restart else f"retry {task.retry_count} of {task.max_retries}"
        cause = one_line(task.end_reason, _CAUSE_CHARACTERS).rstrip(".")
        reason = f"{what} comes in {format_duration(due - now)}{': ' if cause else ''}{cause}"
        return Wait(task_pb2.WAIT_CODE_BACKOFF, reason, due)
    # This comes last, so that a release is never spent on a task that has another hold.
    if task.after_any and not task.released_by:
        return Wait(
            task_pb2.WAIT_CODE_AFTER_ANY,
            f"it runs after the next running task in workspace {task.workspace} ends",
        )
    return None


def desktop_wait(desktop: Desktop) -> Wait:
    if not desktop.id:
        reason = "it has asked for a desktop, and the desktops service has not answered yet"
    elif desktop.queue_position:
        reason = f"its desktop is number {desktop.queue_position} in line: {desktop.state_message}"
    else:
        reason = f"its desktop is not ready yet. {desktop.state_message}"
    return Wait(task_pb2.WAIT_CODE_DESKTOP, reason.rstrip(". "))


def last_start(task: Task) -> datetime | None:
    limited = task.HasField("latest_start_time") and not _is_being_mended(task)
    return from_timestamp(task.latest_start_time) if limited else None


def _is_being_mended(task: Task) -> bool:
    """Return whether the task runs again only so that its finished work can be merged."""
    is_sent_back = task.merge.state == merge_pb2.MERGE_STATE_SENT_BACK
    return task.update_from_base or is_sent_back or task.agent_review.sent_back


def is_attended(task: Task, now: datetime) -> bool:
    """Return whether the person who took a task over is still there."""
    return from_timestamp(task.attachment.expire_time) > now


def attachment_text(task: Task, now: datetime) -> str:
    if is_attended(task, now):
        return "a person has taken it over, and it goes on when they leave"
    return f"a person took it over and was cut off; `shiftboss resume {task.id}` lets it go on"


def outranks(one: Actor.ValueType, other: Actor.ValueType) -> bool:
    return list(ACTORS).index(one) < list(ACTORS).index(other)


def pause_end(pause: Pause) -> datetime | None:
    """Return when an active pause expires, or None if it is not active or has no end."""
    holds = pause.state in (pause_pb2.PAUSE_STATE_PAUSING, pause_pb2.PAUSE_STATE_PAUSED)
    return from_timestamp(pause.until) if holds and pause.HasField("until") else None


def pause_text(pause: Pause, now: datetime) -> str:
    """Return "by a person for 2h: lunch"."""
    end = pause_end(pause)
    length = f"for {format_duration(end - now)}" if end else "until resumed"
    return f"by {ACTORS[pause.actor]} {length}{': ' if pause.reason else ''}{pause.reason}"


def _dependency_wait(after: Mapping[str, int]) -> Wait | None:
    for id, state in after.items():
        if state in _GIVEN_UP:
            return Wait(
                task_pb2.WAIT_CODE_DEPENDENCY_FAILED,
                f"it runs after task {id}, which {_GIVEN_UP[task_pb2.TaskState.ValueType(state)]};"
                f" it goes on if `shiftboss retry {id}` succeeds",
            )
        if state == NO_ATTEMPT_LEFT:
            return Wait(
                task_pb2.WAIT_CODE_DEPENDENCY_FAILED,
                f"it runs after one of the attempts in `shiftboss compare {id}`, and all have"
                " failed or are archived; it goes on once one is merged",
            )
    if unchosen := next((id for id, state in after.items() if state == UNCHOSEN), None):
        return Wait(
            task_pb2.WAIT_CODE_DEPENDENCY,
            f"it runs after the attempt that is merged, of those in `shiftboss compare {unchosen}`",
        )
    if open_ids := [id for id, state in after.items() if state != task_pb2.TASK_STATE_SUCCEEDED]:
        return Wait(task_pb2.WAIT_CODE_DEPENDENCY, f"it runs after {_named(open_ids)}")
    return None


def _card_wait(task: Task) -> Wait | None:
    deferred = task.column in PUT_OFF or task.column == COLUMN_DONE
    if not (deferred or task.blockers):
        return None
    causes, cures = [], []
    if deferred:
        causes.append(f"its card is in {enum_word(Column, task.column)}")
        cures.append(f"`shiftboss board move {task.id} next`")
    if task.blockers:
        more = f" and {len(task.blockers) - 1} more" if task.blockers[1:] else ""
        causes.append(f'it is blocked by "{task.blockers[0]}"{more}')
        cures.append(f"`shiftboss board unblock {task.id}`")
    return Wait(
        task_pb2.WAIT_CODE_DEFERRED if deferred else task_pb2.WAIT_CODE_BLOCKED,
        f"{', and '.join(causes)}; {listing(cures)} {'let' if cures[1:] else 'lets'} it start",
    )


def _named(ids: list[str]) -> str:
    if len(ids) > _IDS_NAMED:
        ids = [*ids[: _IDS_NAMED - 1], f"{len(ids) - _IDS_NAMED + 1} more"]
    return f"task{'s' * (len(ids) > 1)} {listing(ids)}"
