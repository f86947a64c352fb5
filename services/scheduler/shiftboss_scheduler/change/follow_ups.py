"""Follow-up messages for agents: queueing, removal, delivery and acknowledgement."""

from collections.abc import Callable

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import approval_pb2, scheduler_pb2
from shiftboss.scheduler.v1.following_pb2 import ROUND_STATE_DELIVERED
from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_SENT_BACK
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON, ACTOR_SCHEDULER, Actor
from shiftboss.scheduler.v1.scheduler_pb2 import (
    DeleteMessageRequest,
    SendMessageNowRequest,
    SendMessageRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
)
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import (
    approvals,
    attached_files,
    continuations,
    editing,
    handing_over,
    lifecycle,
    merge_entries,
    saving,
    turn_log,
)
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import files, following, messages, runs, tasks
from shiftboss_scheduler.store.runs import Run
from shiftboss_scheduler.validate.request_keys import scoped_request_id
from shiftboss_scheduler.validate.task_fields import MAX_PROMPT_BYTES

_MAX_MESSAGES = 100


def send(
    tx: Transaction,
    request: SendMessageRequest,
    actor: Actor.ValueType,
    edit: Callable[[QueuedMessage], None] | None = None,
) -> None:
    """Queue a message. `edit` changes the task's options, once the message is sure to be sent."""
    task = tasks.get(tx.db, request.id)
    key = scoped_request_id(request.request_id, f"send to {task.id}")
    if tasks.ids_for_request(tx.db, key):
        return
    if request.approval_id:
        approvals.asking(tx, task.id, request.approval_id)
    check_can_send(tx, task, request.text)
    sent = to_timestamp(tx.now)
    message = QueuedMessage(
        task=task.id, text=request.text, now=request.now, actor=actor, create_time=sent
    )
    message.attached_files.extend(request.attached_files)
    attached_files.resolve(tx, message)
    message.id = str(messages.add(tx.db, message))
    if edit:
        edit(message)
        task = tasks.get(tx.db, task.id)
    if key:
        tasks.remember_request(tx.db, key, [task.id])
    if task.merge.state == MERGE_STATE_SENT_BACK and actor != ACTOR_SCHEDULER:
        reason = f"Task {task.id} was given more to do, so it left the merge queue."
        merge_entries.leave(tx, task, "WORK_CHANGED", reason)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, reason)
    if actor == ACTOR_PERSON and task.state in ENDED:
        task.ClearField("denials")
        task.ClearField("assumptions")
    if actor == ACTOR_PERSON and task.HasField("following"):
        task.following.round_count, task.following.hold = 0, ""
    task.queued_message_count += 1
    # A message about a plan asks for another plan.
    is_plan = task.pending_approval.kind == approval_pb2.APPROVAL_KIND_PLAN
    if task.state in ENDED:
        lifecycle.revive(tx, task, "" if task.orchestrator else "Queued again for a message.")
    elif is_plan or (request.now and task.HasField("pending_approval")):
        approvals.answer(tx, task, approval_pb2.APPROVAL_STATE_WITHDRAWN)
    else:
        _tell_of_change(tx, task)


def take_back(tx: Transaction, request: DeleteMessageRequest) -> None:
    task = tasks.get(tx.db, request.task)
    _check_is_queued(tx, task, request.id)
    if _is_handed_over(tx, task, request.id):
        raise FailedPrecondition(
            f"Message {request.id} is on its way to the agent; send another to correct it.",
            reason="MESSAGE_HANDED_OVER",
        )
    editing.drop_options_of(tx, task, int(request.id))
    messages.remove(tx.db, int(request.id))
    task.queued_message_count -= 1
    _tell_of_change(tx, task)


def send_now(tx: Transaction, request: SendMessageNowRequest) -> None:
    """Treat a queued message as if it had been sent with `now`."""
    task = tasks.get(tx.db, request.task)
    key = scoped_request_id(request.request_id, f"send {request.id[:20]} now to {task.id}")
    if tasks.ids_for_request(tx.db, key):
        return
    _check_is_queued(tx, task, request.id)
    if key:
        tasks.remember_request(tx.db, key, [task.id])
    if _is_handed_over(tx, task, request.id):
        return
    message = messages.get(tx.db, int(request.id))
    message.now = True
    messages.rewrite(tx.db, message)
    if task.HasField("pending_approval"):
        approvals.answer(tx, task, approval_pb2.APPROVAL_STATE_WITHDRAWN)
    else:
        _tell_of_change(tx, task)


def _check_is_queued(tx: Transaction, task: Task, id: str) -> None:
    if id not in (str(message.id) for message in messages.queue_of(tx.db, task.id)):
        raise NotFound(
            f'No message "{one_line(id, 70)}" waits for task {task.id}; its agent may have it'
            f" already. `shiftboss messages {task.id}` lists those that wait.",
            reason="MESSAGE_NOT_FOUND",
        )


def _is_handed_over(tx: Transaction, task: Task, id: str) -> bool:
    run = runs.of_task(tx.db, task.id)
    return run is not None and run.handed_message == int(id)


def handle_report(tx: Transaction, run: Run, task: Task, report: RunReport) -> None:
    """Remove the message that the agent has acknowledged, and deliver the next if it is ready."""
    before = run.handed_message
    if report.taken_message == str(run.handed_message):
        message = messages.get(tx.db, run.handed_message)
        if message.actor != ACTOR_SCHEDULER:
            handing_over.keep_message(tx, task, message.text)
        else:
            handing_over.keep_open_message(tx, task, message.text)
        if task.following.round_state:
            _note_in_round(tx, task, run.handed_message)
        files.mark_delivered(tx.db, run.handed_message)
        turn_log.keep_consumed(tx, task, run.handed_message)
        messages.remove(tx.db, run.handed_message)
        task.queued_message_count -= 1
        run.handed_message = 0
    if report.state == runner_pb2.RUN_STATE_RUNNING:
        ready = report.between_turns or report.steering
        ready &= run.desired_state == runner_pb2.DESIRED_STATE_UNSPECIFIED
        ready &= not task.pending_options  # The messages are for the run that has those.
        if ready and task.queued_message_count and not run.handed_message:
            first = messages.queue_of(tx.db, task.id)[0]
            run.handed_message = first.id if first.now or report.between_turns else 0
        if run.handed_message != before:
            tx.instruct(run)


def _note_in_round(tx: Transaction, task: Task, message_id: int) -> None:
    ledger = following.get(tx.db, task.id, task.pull_request.url)
    if message_id == ledger.round_message:
        task.following.round_state = ROUND_STATE_DELIVERED
        return
    for asked in ledger.round_comments:  # The message may undo what the answers say was done.
        asked.answer = ""
    following.save(tx.db, task.id, ledger)


def _tell_of_change(tx: Transaction, task: Task) -> None:
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    if run := runs.of_task(tx.db, task.id):
        tx.instruct(run)


def check_can_send(tx: Transaction, task: Task, text: str) -> None:
    if not text.strip():
        raise InvalidArgument("The message is empty; say what the agent is to do.")
    if len(text.encode()) > MAX_PROMPT_BYTES:
        raise InvalidArgument("The message is over 1 MiB; put it in a file and name the file.")
    if task.agent == SHELL:
        raise FailedPrecondition(
            f"Task {task.id} is a command, with no agent to read a message; queue another task.",
            reason="TASK_IS_SHELL",
        )
    lifecycle.check_can_unarchive(task)
    lifecycle.check_not_stopped(task)
    if task.state in ENDED:
        lifecycle.check_queue_has_room(tx, 1)
        continuations.check_free(tx, task)
    elif task.HasField("cancel_time"):
        raise FailedPrecondition(
            f"Task {task.id} is being cancelled; send the message once it has ended.",
            reason="TASK_ENDING",
        )
    if task.queued_message_count >= _MAX_MESSAGES:
        raise ResourceExhausted(
            f"{_MAX_MESSAGES} messages wait for task {task.id}, which is the limit; wait, or remove"
            f" some with `shiftboss messages {task.id}`.",
            reason="TOO_MANY_MESSAGES",
        )
