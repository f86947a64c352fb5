"""Handles an entry that conflicts or breaks the check: sends it back, or refuses it."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.repo_ops_pb2 import MergeStep
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import sandboxing
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.text.plain import files_named
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.merges import entries, sending_back
from shiftboss_scheduler.merges.predecessors import Ancestry
from shiftboss_scheduler.store import tasks


def conflicts(tx: Transaction, task: Task, step: MergeStep) -> None:
    entry, files = task.merge, files_named(step.conflicting_paths)
    if entry.revert:
        reason = (
            f"The revert of task {task.id} conflicts with later changes to {task.base} in {files};"
            " revert those first, or queue a task that undoes it."
        )
        entries.refuse(tx, task, "MERGE_CONFLICT", reason)
        return
    task.changes.conflicting_paths[:] = step.conflicting_paths
    cause = f"Task {task.id} conflicts with {task.base} in {files}{_without(tx, task)}"
    message = sending_back.conflict_message(tx, task, step.conflicting_commits)
    _send_back_or_refuse(tx, task, "MERGE_CONFLICT", cause, message)


def breaks_check(tx: Transaction, task: Task, check_id: int) -> None:
    entry, check = task.merge, _quote_check(tx, task, check_id)
    subject = f"the revert of task {task.id}" if entry.revert else f"task {task.id}"
    cause = f"The check fails on {task.base} with {subject}{_without(tx, task)}"
    cause += f" ({_where_to_look(check, check_id)})"
    if entry.revert:
        entries.refuse(tx, task, "CHECK_FAILED", f"{cause}, so nothing was reverted.")
        return
    message = sending_back.failure_message(task, check)
    _send_back_or_refuse(tx, task, "CHECK_FAILED", cause, message)


def base_fails(tx: Transaction, batch: Sequence[Task], check_id: int) -> None:
    for task in batch:
        check = _quote_check(tx, task, check_id)
        reason = (
            f"Task {task.id} did not land, since {task.base} fails its check already"
            f" ({_where_to_look(check, check_id)}). Mend {task.base}, or merge only the task that"
            " mends it; --no-check lands without the check."
        )
        entries.refuse(tx, task, "BASE_FAILS", reason)


def _where_to_look(check: Task | None, check_id: int) -> str:
    logs = f"`shiftboss logs {check_id}`"
    if not (check and check.blocked):
        return logs
    first = check.blocked[0]
    what, command = sandboxing.describe(first), sandboxing.command_to_allow(first)
    return f"{logs}; its sandbox blocked {what}, which `{command}` allows"


def _send_back_or_refuse(
    tx: Transaction, task: Task, refusal: str, cause: str, message: str
) -> None:
    is_conflict, is_shell = refusal == "MERGE_CONFLICT", task.agent == SHELL
    # The plan has accepted any earlier resolution, so the next is compared with the present work.
    task.merge.reviewed_work.CopyFrom(task.merge.work)
    task.merge.mends_check = not is_conflict
    obstacle = sending_back.why_not(task, for_conflict=is_conflict)
    if task.merge.options.send_back and not obstacle:
        outcome = "it runs again on the new base" if is_shell else "its agent is mending that"
        try:
            sending_back.send(tx, task, f"{cause}; {outcome}.", message)
            return
        except ShiftbossError as error:
            obstacle = f"It could not be sent back. {error}"
    remedy = "runs it again on the new base" if is_shell else "has its agent mend that"
    way_out = obstacle or f"`shiftboss merge {task.id} --send-back` {remedy}."
    entries.refuse(tx, task, refusal, f"{cause}, so it was not merged. {way_out}")


def _quote_check(tx: Transaction, task: Task, check_id: int) -> Task | None:
    """Put a failed check's id and output into an entry. Return its task, unless it was deleted."""
    task.merge.check_task = str(check_id)
    if check := tasks.find(tx.db, check_id):
        task.merge.check_output = "\n".join(filter(None, (check.last_message, check.end_reason)))
    return check


def _without(tx: Transaction, task: Task) -> str:
    """Name a predecessor that is left out, since its absence is the likely cause."""
    found = Ancestry(tx).describe(task)
    if not (found and found.left_out):
        return ""
    id = max(found.left_out, key=int)
    return f", without the work of task {id}, which {found.left_out[id]}"
