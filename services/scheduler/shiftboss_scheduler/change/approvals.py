"""Agents' approval requests, answered by a person or automatically from earlier decisions."""

from shiftboss.internal.runner.v1.runner_pb2 import Answer
from shiftboss.scheduler.v1 import approval_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval, ApprovalState
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON, ACTOR_SCHEDULER, Actor
from shiftboss.scheduler.v1.scheduler_pb2 import ApproveTaskRequest, DenyTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.contracts import hosts
from shiftboss_common.contracts.questions import DECIDE, QUESTION, describe_outcome
from shiftboss_common.contracts.task_secrets import mask_approval
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.text.masking import MASK
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import assumptions, denials, handing_over, lifecycle, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.allowed import ANY_ARGUMENTS, is_allowed
from shiftboss_scheduler.store import handovers, messages, runs, tasks, workspaces
from shiftboss_scheduler.validate import allowances, secret_values, task_fields

APPROVED = approval_pb2.APPROVAL_STATE_APPROVED
DENIED = approval_pb2.APPROVAL_STATE_DENIED
_HOST = approval_pb2.APPROVAL_KIND_HOST
_MAX_REASON_CHARACTERS = 2000
_UNATTENDED = (
    "Nobody is there to approve requests during this task. Do not ask for this again; go on"
    " without it, and say at the end what was left undone."
)
_NOBODY = f"Nobody is there to answer questions during this task. {DECIDE}"
_AFTER_ANSWERS = (
    "Finish whatever this changes. Then give your whole account of the work again, since only your"
    " last message is reported."
)


def handle_request(tx: Transaction, task: Task, asked: Approval) -> None:
    """Answer a request automatically if possible, and otherwise make the task wait for a person."""
    task.pending_approval.CopyFrom(asked)
    approval = task.pending_approval
    mask_approval(approval, secret_values.masker_for(tx.db, task))
    approval.state = approval_pb2.APPROVAL_STATE_PENDING
    approval.create_time.CopyFrom(to_timestamp(tx.now))
    for question in approval.questions:
        question.ClearField("answer")
    earlier = handovers.get(tx.db, task.id).answer
    if approval.kind == approval_pb2.APPROVAL_KIND_PLAN:
        _wait_for_a_person(tx, task)
    elif approval.fingerprint and approval.fingerprint == earlier.approval.fingerprint:
        with handovers.changing(tx.db, task.id) as handover:
            handover.ClearField("answer")
        for question, before in zip(approval.questions, earlier.approval.questions, strict=False):
            question.answer.CopyFrom(before.answer)
        answer(tx, task, earlier.approval.state, earlier.reason)
    elif approval.kind == QUESTION and (task.unattended or is_reviewer(task)):
        answer(tx, task, DENIED, _NOBODY, "The task is unattended, so its agent is told to decide.")
    elif is_reviewer(task) and approval.kind != _HOST:
        # An allowed command could run the author's code, and that could write a verdict.
        note = f"Denied, since a reviewer only reads: {approval.title}"
        answer(tx, task, DENIED, _UNATTENDED, note)
    elif _is_covered(asked, workspaces.get_project(tx.db, task.project)):
        answer(tx, task, APPROVED)
    elif task.unattended:
        note = f"Denied, since the task is unattended: {approval.title}"
        answer(tx, task, DENIED, _UNATTENDED, note)
    else:
        _wait_for_a_person(tx, task)


def approve(tx: Transaction, request: ApproveTaskRequest) -> None:
    task = asking(tx, request.id, request.approval_id)
    if task.pending_approval.questions:
        raise FailedPrecondition(
            f"Task {task.id} asks a question, which a yes does not answer; give `answers`, as"
            f" `shiftboss approve {task.id} --answer` does, or deny the request.",
            reason="ANSWER_NEEDED",
        )
    project = _allow(tx, task) if request.always else None
    answer(tx, task, APPROVED)
    if project:
        grant_what_is_allowed(tx, project)


def deny(tx: Transaction, request: DenyTaskRequest) -> None:
    if len(request.reason) > _MAX_REASON_CHARACTERS:
        raise InvalidArgument(
            f"reason is over {_MAX_REASON_CHARACTERS:,} characters; send the rest as a message."
        )
    task = asking(tx, request.id, request.approval_id)
    reason = request.reason.strip()
    shown = secret_values.masker_for(tx.db, task).mask(reason)
    if task.pending_approval.kind == QUESTION:
        told = f"The user leaves this to you{f', and says: {reason}' if reason else '.'}\n{DECIDE}"
        note = f"Left to the agent: {shown}" if reason else "Left to the agent."
        answer(tx, task, DENIED, told, note, ACTOR_PERSON)
        return
    if task.pending_approval.kind != approval_pb2.APPROVAL_KIND_PLAN:
        answer(tx, task, DENIED, reason, f"Denied: {shown}" if reason else "")
        return
    state = task.state
    denied = lifecycle.close_request(task, DENIED)
    task.state = state
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_ANSWERED, "", denied)
    task.cancel_time.CopyFrom(to_timestamp(tx.now))
    text = f"Its plan was dropped: {shown}" if reason else "Its plan was dropped."
    lifecycle.end(tx, task, task_pb2.TASK_STATE_CANCELLED, text, was_running=False)


def answer(
    tx: Transaction,
    task: Task,
    state: ApprovalState.ValueType,
    reason: str = "",
    note: str = "",
    actor: Actor.ValueType = ACTOR_SCHEDULER,
) -> None:
    """Give the answer to the agent, or keep it for its next run."""
    asked = task.pending_approval
    plan = asked.detail if asked.kind == approval_pb2.APPROVAL_KIND_PLAN else ""
    is_news = state in (APPROVED, DENIED)
    if state == DENIED and asked.kind == QUESTION:
        # Else an agent that asks in every turn would get another turn for ever.
        is_news = assumptions.note_questions(task, asked) or actor != ACTOR_SCHEDULER
    elif state == DENIED:
        denials.note(task, asked.host or asked.command or asked.title)
    given = Answer(approval=lifecycle.close_request(task, state), reason=reason)
    if given.approval.asynchronous and is_news:
        _send_as_message(tx, task, given, actor)  # A message is kept once it is delivered.
    elif given.approval.kind == QUESTION and actor != ACTOR_SCHEDULER:
        handing_over.keep_message(tx, task, describe_outcome(given.approval, reason))
    if run := runs.of_task(tx.db, task.id):
        run.answer = given.SerializeToString()
        tx.instruct(run)
    else:
        keep_for_next_run(tx, task, given, plan)
        if task.state != task_pb2.TASK_STATE_PAUSED:
            task.state = task_pb2.TASK_STATE_QUEUED  # The task keeps its position in the queue.
    if given.approval.questions:  # Only the agent gets a secret that is in an answer.
        mask_approval(given.approval, secret_values.masker_for(tx.db, task))
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_ANSWERED, note, given.approval)


def keep_for_next_run(tx: Transaction, task: Task, given: Answer, plan: str = "") -> None:
    if given.approval.state in (APPROVED, DENIED) and not given.approval.asynchronous:
        with handovers.changing(tx.db, task.id) as handover:
            handover.answer.CopyFrom(given)
            # Keep the plan's text, in case the agent has lost its history.
            handover.answer.approval.detail = plan
            handover.plan_approved |= given.approval.kind == approval_pb2.APPROVAL_KIND_PLAN


def grant_what_is_allowed(tx: Transaction, project: Project) -> None:
    waiting = (task_pb2.TASK_STATE_NEEDS_INPUT, task_pb2.TASK_STATE_PAUSED)
    for task in tasks.in_states(tx.db, waiting):
        if task.project == project.id and _is_covered(task.pending_approval, project):
            answer(tx, task, APPROVED)


def _send_as_message(tx: Transaction, task: Task, given: Answer, actor: Actor.ValueType) -> None:
    text = f"{describe_outcome(given.approval, given.reason)}\n\n{_AFTER_ANSWERS}"
    sent = to_timestamp(tx.now)
    messages.add(tx.db, QueuedMessage(task=task.id, text=text, actor=actor, create_time=sent))
    task.queued_message_count += 1


def _wait_for_a_person(tx: Transaction, task: Task) -> None:
    task.state = task_pb2.TASK_STATE_NEEDS_INPUT
    asked = Approval()
    asked.CopyFrom(task.pending_approval)
    asked.detail = ""
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_ASKED, "", asked)


def _is_whole_command(approval: Approval) -> bool:
    is_command = approval.kind == approval_pb2.APPROVAL_KIND_COMMAND
    is_whole = not (approval.truncated or MASK in approval.command)
    return is_command and bool(approval.command.strip()) and is_whole


def _is_covered(approval: Approval, project: Project) -> bool:
    if approval.kind == _HOST:
        return hosts.is_covered(approval.host, project.allowed_hosts)
    return _is_whole_command(approval) and is_allowed(approval.command, project.allowed_commands)


def _allow(tx: Transaction, task: Task) -> Project:
    project = workspaces.get_project(tx.db, task.project)
    if task.pending_approval.kind == _HOST:
        project.allowed_hosts.append(_host_to_keep(task))
        allowances.normalise(project)
        allowances.check_lengths(project)
    else:
        commands = [*project.allowed_commands, _command_to_keep(task)]
        project.allowed_commands[:] = task_fields.checked_commands(commands)
    workspaces.save_project(tx.db, project)
    return project


def _host_to_keep(task: Task) -> str:
    if not allowances.is_one_host(task.pending_approval.host):
        raise FailedPrecondition(
            f"What task {task.id} asks is no host that can be kept; approve it just once.",
            reason="NOT_A_HOST",
        )
    return task.pending_approval.host


def _command_to_keep(task: Task) -> str:
    command = task.pending_approval.command.strip(" \t\n")
    if MASK in command:
        raise FailedPrecondition(
            f"What task {task.id} asks holds a secret, which the list of allowed commands would"
            " show; approve it just once.",
            reason="NOT_A_COMMAND",
        )
    if not _is_whole_command(task.pending_approval):
        raise FailedPrecondition(
            f"What task {task.id} asks is no command line that can be kept; approve it just once.",
            reason="NOT_A_COMMAND",
        )
    if command.endswith(ANY_ARGUMENTS):
        raise FailedPrecondition(
            'This command ends in " *", which in the list would allow any arguments; approve it'
            " just once.",
            reason="NOT_A_COMMAND",
        )
    return command


def asking(tx: Transaction, id: str, approval_id: str) -> Task:
    """Return the task, or refuse if this is not its open request."""
    task = tasks.get(tx.db, id)
    if not task.HasField("pending_approval"):
        raise FailedPrecondition(
            f"Task {id} {lifecycle.state_text(task)}, and has no request to answer.",
            reason="NO_PENDING_APPROVAL",
        )
    if not approval_id:
        raise InvalidArgument(
            "approval_id is empty; give the id of the task's pending_approval, so that the answer"
            " cannot reach a later request."
        )
    if (pending := task.pending_approval).id != approval_id:
        raise FailedPrecondition(
            f'Request "{one_line(approval_id, 70)}" is not open. Task {id} now asks something else'
            f" (request {pending.id}); look at it with `shiftboss show {id}`.",
            reason="APPROVAL_NOT_PENDING",
        )
    return task
