"""Keeps the log of a task's turns, and how the task had ended before each, for a rewind."""

from shiftboss.internal.runner.v1.rewinds_pb2 import TurnRecord
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import handovers, tasks, turns
from shiftboss_scheduler.validate.fields import copy_fields

# What is true of one state of the work, and so goes back with it.
OUTCOME = (
    *("state", "end_reason", "failure_code", "cancel_time", "canceller", "cancel_reason"),
    *("last_message", "check_result", "agent_review", "denials", "assumptions"),
)
_CHANGES = ("head_commit", "run_head_commit", "review_state")
_TEXT_CHARACTERS = 2000


def take_report(tx: Transaction, task: Task, heard: RunReport, report: RunReport) -> None:
    """Add the report's turn, unless `heard`, which this updates, has it."""
    began = report.turn
    if began.turn.start_time == heard.turn.turn.start_time:
        return
    heard.turn.turn.start_time.CopyFrom(began.turn.start_time)
    last = turns.latest(tx.db, task.id)
    if not report.HasField("turn") or (last and _is_repeat(last, began)):
        return
    record = TurnRecord(message=began.message, checkpoint=began.checkpoint)
    copy_fields(began.turn, record.turn, ("actor", "start_time"))
    record.turn.number = last.turn.number + 1 if last else 1
    record.turn.text = began.turn.text[:_TEXT_CHARACTERS]
    record.last_message = began.last_message[-_TEXT_CHARACTERS:]
    record.plan_approved = handovers.get(tx.db, task.id).plan_approved
    turns.save(tx.db, task.id, record)


def keep_consumed(tx: Transaction, task: Task, message_id: int) -> None:
    """Record the turn that a message belongs to, so that its attached files go with that turn."""
    if last := turns.latest(tx.db, task.id):
        last.consumed_messages.append(message_id)
        turns.save(tx.db, task.id, last)


def keep_outcome(tx: Transaction, id: str) -> None:
    """Record how a finished task stands, before it is edited or goes on.

    It reads the stored task, since the caller's copy may have lost its denials already.
    """
    if last := turns.latest(tx.db, id):
        task = tasks.get(tx.db, id)
        if last.outcome.run_count != task.run_count:  # A check that was set since has not run.
            copy_fields(task, last.outcome, ("check", "run_count"))
        copy_fields(task, last.outcome, (*OUTCOME, "merge"))
        copy_fields(task.changes, last.outcome.changes, _CHANGES)
        turns.save(tx.db, id, last)


def check_not_rewinding(task: Task) -> None:
    if task.rewind.pending:
        raise FailedPrecondition(
            f"Task {task.id} is being rewound, which needs the runner that has its repository; try"
            " again once that is done.",
            reason="REWIND_PENDING",
        )


def _is_repeat(last: TurnRecord, began: TurnRecord) -> bool:
    """Return whether a message is delivered again, or the prompt is with nothing done since."""
    if last.turn.rewound_to or last.message != began.message:
        return False
    return bool(began.message) or last.checkpoint.commit == began.checkpoint.commit
