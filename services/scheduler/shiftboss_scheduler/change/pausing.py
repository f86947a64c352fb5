"""Pausing and resuming tasks, and the expiry of pauses."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.pause_pb2 import Actor, Pause, PauseCause
from shiftboss.scheduler.v1.scheduler_pb2 import PauseTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, PermissionDenied
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import archive, lifecycle, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import ACTORS, is_attended, outranks
from shiftboss_scheduler.store import pauses, runs, tasks
from shiftboss_scheduler.validate import secret_values

_LONGEST = timedelta(days=60)
_MAX_REASON_CHARACTERS = 500
HOLDING = (pause_pb2.PAUSE_STATE_PAUSING, pause_pb2.PAUSE_STATE_PAUSED)


@dataclass(frozen=True)
class Terms:
    actor: Actor.ValueType
    until: datetime | None
    reason: str
    desired_state: runner_pb2.DesiredState.ValueType = runner_pb2.DESIRED_STATE_PAUSE_SOON
    cause: PauseCause.ValueType = pause_pb2.PAUSE_CAUSE_UNSPECIFIED


def terms_of(request: PauseTaskRequest, actor: Actor.ValueType, now: datetime) -> Terms:
    if len(request.reason) > _MAX_REASON_CHARACTERS:
        raise InvalidArgument(f"reason is over {_MAX_REASON_CHARACTERS} characters; shorten it.")
    until = None
    if field := request.WhichOneof("end"):
        if field == "until":
            seconds = (from_timestamp(request.until) - now).total_seconds()
        else:
            seconds = request.duration.ToNanoseconds() / 1e9
        if not 0 < seconds <= _LONGEST.total_seconds():
            raise InvalidArgument(
                f"{field} must end the pause in the future and within {_LONGEST.days} days;"
                " leave it out to pause until resumed."
            )
        until = now + timedelta(seconds=seconds)
    desired_state = (
        runner_pb2.DESIRED_STATE_PAUSE_SOON
        if request.now
        else runner_pb2.DESIRED_STATE_PAUSE_AFTER_TURN
    )
    return Terms(actor, until, one_line(request.reason, _MAX_REASON_CHARACTERS), desired_state)


def pause(tx: Transaction, id: str, terms: Terms) -> None:
    task = _open_task(tx, id, "pause", terms.actor)
    terms = replace(terms, reason=secret_values.masker_for(tx.db, task).mask(terms.reason))
    if not set_pause(tx, task, terms):
        return
    if run := runs.of_task(tx.db, id):
        run.for_memory = terms.actor == pause_pb2.ACTOR_SCHEDULER
        tx.set_desired_state(
            run, max(run.desired_state, terms.desired_state)
        )  # A higher number is a more urgent desired state.
    dormant = task.state == task_pb2.TASK_STATE_NEEDS_INPUT and not run
    if dormant or task.state == task_pb2.TASK_STATE_QUEUED:
        lifecycle.requeue_or_pause(tx, task, "")
    else:
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)


def set_pause(tx: Transaction, task: Task, terms: Terms) -> bool:
    """Start or update a task's pause, and return whether it changed. The caller saves the task."""
    if task.pause.state == pause_pb2.PAUSE_STATE_RESUMING:
        lifecycle.close_pause(tx, task, pause_pb2.PAUSE_OUTCOME_RESUMED)
    before = task.pause.SerializeToString()
    if not task.HasField("pause"):
        state, begun = pause_pb2.PAUSE_STATE_PAUSING, to_timestamp(tx.now)
        task.pause.CopyFrom(Pause(task=task.id, state=state, create_time=begun))
    _set_terms(task.pause, terms)
    if changed := task.pause.SerializeToString() != before:
        pauses.save(tx.db, task.pause)
    return changed


def evict(tx: Transaction, id: str, reason: str) -> None:
    """Pause a running task immediately, because its machine is short of memory."""
    task, run = tasks.get(tx.db, id), runs.of_task(tx.db, id)
    if run and task.HasField("pause"):
        # Someone else's pause is pending. Keep it, and make it take effect at once.
        tx.set_desired_state(run, runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE)
        return
    until, desired_state = tx.now + tx.policy.settle, runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE
    pause(
        tx,
        id,
        Terms(
            pause_pb2.ACTOR_SCHEDULER, until, reason, desired_state, pause_pb2.PAUSE_CAUSE_MEMORY
        ),
    )


def resume(tx: Transaction, id: str, actor: Actor.ValueType) -> None:
    if archive.resume(tx, tasks.get(tx.db, id)):
        return
    task = _open_task(tx, id, "resume", actor)
    if is_attended(task, tx.now):
        raise FailedPrecondition(
            f"A person has taken task {id} over; it goes on when they leave its agent.",
            reason="TASK_ATTACHED",
        )
    if task.HasField("attachment") or task.wait_code == task_pb2.WAIT_CODE_CONFLICT:
        task.ClearField("attachment")
        if task.start_conflict:
            task.ClearField("retry_time")
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    if task.pause.state in HOLDING:
        lift(tx, task, ran_out=False)


def lift(tx: Transaction, task: Task, *, ran_out: bool) -> None:
    task.pause.ran_out = ran_out
    if task.pause.state == pause_pb2.PAUSE_STATE_PAUSING:
        lifecycle.close_pause(tx, task, pause_pb2.PAUSE_OUTCOME_RESUMED)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
        if run := runs.of_task(tx.db, task.id):
            run.for_memory = False
            tx.set_desired_state(run, runner_pb2.DESIRED_STATE_UNSPECIFIED)
        return
    if task.HasField("pending_approval"):
        lifecycle.close_pause(tx, task, pause_pb2.PAUSE_OUTCOME_RESUMED)
        lifecycle.requeue_or_pause(
            tx, task, "The pause is over, and the request still awaits an answer."
        )
        return
    task.pause.state = pause_pb2.PAUSE_STATE_RESUMING
    pauses.save(tx.db, task.pause)
    lifecycle.join_queue(task, tx.now)
    note = f"The pause {'ran out' if ran_out else 'was lifted'}, so the task is back in the queue."
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_REQUEUED, note)


def _set_terms(pause: Pause, terms: Terms) -> None:
    pause.reason = terms.reason or (pause.reason if pause.cause == terms.cause else "")
    pause.actor, pause.cause = terms.actor, terms.cause
    if pause.state == pause_pb2.PAUSE_STATE_PAUSING:
        pause.now |= terms.desired_state != runner_pb2.DESIRED_STATE_PAUSE_AFTER_TURN
    if terms.until:
        pause.until.CopyFrom(to_timestamp(terms.until))
    else:
        pause.ClearField("until")


def _open_task(tx: Transaction, id: str, verb: str, actor: Actor.ValueType) -> Task:
    task = tasks.get(tx.db, id)
    if task.state in ENDED or task.HasField("cancel_time"):
        ended = task.state in ENDED
        text = lifecycle.state_text(task) if ended else "is being cancelled"
        raise FailedPrecondition(
            f"Task {id} {text}, so there is nothing to {verb}.", reason="TASK_ENDED"
        )
    if task.pause.state in HOLDING and outranks(task.pause.actor, actor):
        raise PermissionDenied(
            f"Task {id} was paused by {ACTORS[task.pause.actor]}, whose pause {ACTORS[actor]}"
            " may not change; ask them.",
            reason="PAUSE_OUTRANKS",
        )
    return task
