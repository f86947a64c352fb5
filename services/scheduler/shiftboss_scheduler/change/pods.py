"""Changes to the runs of a Kubernetes pool, each of which has its own pod."""

from shiftboss.internal.runner.v1 import repo_ops_pb2, runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import Hello, RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.contracts import ways_out
from shiftboss_scheduler.change import placing, repo_sync, reports
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks
from shiftboss_scheduler.store.runs import Run


def is_handed_over(run: Run) -> bool:
    """Return whether a pod has been assigned the run.

    A pool's run is placed without a boot id, and gets its pod's in the commit that assigns it.
    """
    return bool(run.boot_id)


def handle_hello(tx: Transaction, id: str, hello: Hello) -> bool:
    """Handle a pod's hello, and return whether the pod has anything to do."""
    run = runs.get(tx.db, id)
    if run is None:
        return id in hello.runs
    task, boot_id = tasks.get(tx.db, run.task_id), hello.boot_id or id
    if id not in hello.runs:
        if run.started or run.boot_id not in ("", boot_id):
            reason = f"Its pod in {run.machine} was replaced while the task ran."
            reports.give_up(tx, run, reason, task_pb2.FAILURE_CODE_INTERRUPTED)
            return False
        if hello.leaving or (run.desired_state and not is_handed_over(run)):
            reports.take_back(tx, run, "")
            return False
        run.boot_id = boot_id
        runs.save(tx.db, run)
        placing.assign(tx, run, task)
    if run.order_number:
        tx.set_desired_state(run, run.desired_state)
    return True


def give_back(tx: Transaction, id: str, note: str) -> bool:
    """Return a run's task to the queue. Return False if the run is gone or a pod has taken it."""
    run = runs.get(tx.db, id)
    if run is None or is_handed_over(run):
        return False
    reports.take_back(tx, run, note)
    return True


def end(
    tx: Transaction, id: str, reason: str, code: task_pb2.FailureCode.ValueType, peak: int = 0
) -> None:
    """End a run whose pod disappeared without a report.

    An agent's task resumes, unless it crashed or ran out of memory, which is handled as a failed
    run.
    """
    if (run := runs.get(tx.db, id)) is None:
        return
    if (task := tasks.get(tx.db, run.task_id)).HasField("changes"):
        # The pod uploaded commits while it ran.
        repo_sync.ask(tx, task.id, tx.home_of(task), repo_ops_pb2.REPO_OP_KIND_FETCH)
    own_fault = code in (task_pb2.FAILURE_CODE_OUT_OF_MEMORY, task_pb2.FAILURE_CODE_CRASHED)
    if not own_fault or run.desired_state == runner_pb2.DESIRED_STATE_STOP:
        reports.give_up(tx, run, reason, code)
        return
    if run.is_shell and code == task_pb2.FAILURE_CODE_CRASHED:  # Only an agent is restarted.
        code = task_pb2.FAILURE_CODE_ERROR
    if code == task_pb2.FAILURE_CODE_OUT_OF_MEMORY:
        limit = task.memory_limit_bytes
        reason += ways_out.more_memory(task, limit or peak, limit=bool(limit))
    failed = RunReport(run=id, state=runner_pb2.RUN_STATE_FAILED, reason=reason, failure_code=code)
    failed.peak_memory_bytes, failed.sandboxed = peak, task.sandboxed
    reports.handle_report(tx, run.machine, failed)
