"""Remembers the questions that nobody answered, and what the agent then said that it assumed."""

from collections.abc import Iterable, MutableSequence

from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.flags import EVIDENCE_CHARACTERS, MAX_EVIDENCE
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.validate import secret_values


def note_questions(task: Task, asked: Approval) -> bool:
    """Add a masked request's questions, and return whether any is new."""
    return _add(task.assumptions.questions, (question.text for question in asked.questions))


def note_statements(tx: Transaction, task: Task, statements: Iterable[str]) -> None:
    if task.assumptions.questions:
        masker = secret_values.masker_for(tx.db, task)
        _add(task.assumptions.statements, map(masker.mask_excerpts, statements))


def _add(lines: MutableSequence[str], texts: Iterable[str]) -> bool:
    before = len(lines)
    for text in texts:
        line = one_line(text, EVIDENCE_CHARACTERS) or "…"
        if line not in lines and len(lines) < MAX_EVIDENCE:
            lines.append(line)
    return len(lines) > before
