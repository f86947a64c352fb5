"""Records whether a run is sandboxed, and what its sandbox has blocked."""

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1.sandbox_pb2 import BLOCKED_KIND_HOST, Blocked
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.sandboxing import MAX_BLOCKED
from shiftboss_scheduler.change import denials
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.validate import allowances, secret_values


def apply_report(tx: Transaction, task: Task, report: RunReport) -> None:
    """Update a task from a report. The caller saves the task."""
    task.sandboxed = report.sandboxed
    if not report.blocked:
        return
    # The task chose each target, and a person may allow it with one press.
    masker = secret_values.masker_for(tx.db, task)
    for one in report.blocked[:MAX_BLOCKED]:
        masked = masker.mask(one.target)
        if one.kind == BLOCKED_KIND_HOST:
            denials.note(task, masked)
        is_listed = one in task.blocked or len(task.blocked) == MAX_BLOCKED
        if not is_listed and masked == one.target and allowances.can_be_allowed(one):
            task.blocked.append(Blocked(kind=one.kind, target=one.target))
