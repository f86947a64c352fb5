"""Takes a person's or an orchestrator's answers to a request's questions."""

from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR, Actor
from shiftboss.scheduler.v1.scheduler_pb2 import ApproveTaskRequest
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_scheduler.change import approvals
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.validate import answers


def approve_or_answer(tx: Transaction, request: ApproveTaskRequest, actor: Actor.ValueType) -> None:
    if request.answers:
        _answer(tx, request, actor)
    else:
        approvals.approve(tx, request)


def _answer(tx: Transaction, request: ApproveTaskRequest, actor: Actor.ValueType) -> None:
    task = approvals.asking(tx, request.id, request.approval_id)
    asked = task.pending_approval
    if not asked.questions:
        raise FailedPrecondition(
            f"Task {task.id} asks for permission, and has no question; read the request with"
            f" `shiftboss show {task.id}`, and approve it without an answer, or deny it.",
            reason="NOT_A_QUESTION",
        )
    if request.always:
        raise InvalidArgument("An answer holds for one request only; leave out `always`.")
    given = answers.checked(asked.questions, request.answers)
    for question, one in zip(asked.questions, given, strict=True):
        question.answer.CopyFrom(one)
    note = "The orchestrator answered." if actor == ACTOR_ORCHESTRATOR else ""
    approvals.answer(tx, task, approvals.APPROVED, note=note, actor=actor)
