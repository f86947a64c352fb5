"""Attaching and detaching: a person takes over a task's agent, and later gives it back."""

from datetime import timedelta

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import AttachTaskRequest, DetachTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Attachment, Task
from shiftboss_common.contracts.restored import RELEASE_COMMAND
from shiftboss_common.contracts.task_states import ENDED, is_archived, is_reviewer
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.rpc.requests import MAX_REQUEST_ID_CHARACTERS
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import merge_entries, pausing, saving, turn_log
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import is_attended
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import runs, tasks

_LEASE = timedelta(minutes=2)


def attach(tx: Transaction, request: AttachTaskRequest) -> None:
    if not 0 < len(request.attachment_id) <= MAX_REQUEST_ID_CHARACTERS:
        raise InvalidArgument(
            f"attachment_id must be 1 to {MAX_REQUEST_ID_CHARACTERS} characters; a UUID will do."
        )
    task, expiry = tasks.get(tx.db, request.id), to_timestamp(tx.now + _LEASE)
    if task.attachment.id == request.attachment_id:
        task.attachment.expire_time.CopyFrom(expiry)
        saving.reconsider(tx, task)
        return
    _check_can_attach(tx, task, for_command=request.for_command)
    begun = to_timestamp(tx.now)
    task.attachment.CopyFrom(
        Attachment(id=request.attachment_id, create_time=begun, expire_time=expiry)
    )
    task.attachment.for_command = request.for_command
    note = "" if request.for_command else "A person takes the task over."
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    desired_state = (
        runner_pb2.DESIRED_STATE_PAUSE_AFTER_TURN
        if request.after_turn
        else runner_pb2.DESIRED_STATE_PAUSE_SOON
    )
    if task.pause.state in pausing.HOLDING and task.pause.actor != pause_pb2.ACTOR_SCHEDULER:
        if run := runs.of_task(tx.db, task.id):
            # The existing pause outlasts the attach session, and only takes effect sooner.
            tx.set_desired_state(run, max(run.desired_state, desired_state))
    elif not (task.state in ENDED or task.HasField("cancel_time")):
        terms = pausing.Terms(
            pause_pb2.ACTOR_PERSON, None, "", desired_state, pause_pb2.PAUSE_CAUSE_ATTACHED
        )
        pausing.pause(tx, task.id, terms)


def detach(tx: Transaction, request: DetachTaskRequest) -> None:
    task = tasks.get(tx.db, request.id)
    if not task.HasField("attachment") or task.attachment.id != request.attachment_id:
        return
    note = "" if task.attachment.for_command else "The person has left."
    task.ClearField("attachment")
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    merge_entries.wake(tx, task.project)
    if request.keep_paused:
        if not (task.state in ENDED or task.HasField("cancel_time")):
            pausing.pause(tx, task.id, pausing.Terms(pause_pb2.ACTOR_PERSON, None, ""))
    elif task.pause.cause == pause_pb2.PAUSE_CAUSE_ATTACHED and task.pause.state in pausing.HOLDING:
        pausing.lift(tx, task, ran_out=False)


def _check_can_attach(tx: Transaction, task: Task, *, for_command: bool) -> None:
    if is_reviewer(task):
        raise FailedPrecondition(
            f"Task {task.id} is a reviewer, whose copy of the work lasts only as long as its run;"
            f" `shiftboss logs {task.id}` shows what it does.",
            reason="TASK_IS_REVIEWER",
        )
    turn_log.check_not_rewinding(task)
    if tx.policy.restored and task.worktree:  # A commit there would undo the newer work.
        raise FailedPrecondition(
            f"The restored worktree of task {task.id} may be older than its repository; run"
            f" `{RELEASE_COMMAND}` first.",
            reason="HOME_RESTORED",
        )
    if for_command and runs.of_task(tx.db, task.id):
        way_out = "cancel" if task.agent == SHELL else "pause"
        raise FailedPrecondition(
            f"Task {task.id} is still at work, with its files and its port; wait for its end, or"
            f" run `shiftboss {way_out} {task.id}`.",
            reason="TASK_NOT_FINISHED",
        )
    if task.agent == SHELL and not for_command:
        raise FailedPrecondition(
            f"Task {task.id} is a command, with no agent to talk to; `shiftboss logs -f {task.id}`"
            " follows it.",
            reason="TASK_IS_SHELL",
        )
    if not (task.agent_conversation_id or for_command):
        raise FailedPrecondition(
            f"Task {task.id} has no conversation to take over yet; wait until it has started.",
            reason="TASK_NOT_BEGUN",
        )
    if is_archived(task):
        raise FailedPrecondition(
            f"Task {task.id} is archived; `shiftboss unarchive {task.id}` brings it back.",
            reason="TASK_ARCHIVED",
        )
    if is_attended(task, tx.now):
        raise FailedPrecondition(
            f"Someone has taken task {task.id} over already; wait until they leave.",
            reason="TASK_ATTACHED",
        )
