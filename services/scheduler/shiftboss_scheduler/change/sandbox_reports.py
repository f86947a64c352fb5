"""Records whether a run is sandboxed, and what its sandbox has blocked."""

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.sandboxing import MAX_BLOCKED
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.validate import allowances, secret_values


def apply_report(tx: Transaction, task: Task, report: RunReport) -> None:
    """Update a task from a report. The caller saves the task."""
    task.sandboxed = report.sandboxed
    if not (new := [one for one in report.blocked[:MAX_BLOCKED] if one not in task.blocked]):
        return
    # The task chose each target, and a person may allow it with one press.
    masker = secret_values.masker_for(tx.db, task)
    for one in filter(allowances.can_be_allowed, new):
        has_secret = masker.mask(one.target) != one.target
        if not has_secret and len(task.blocked) < MAX_BLOCKED:
            task.blocked.append(Blocked(kind=one.kind, target=one.target))
