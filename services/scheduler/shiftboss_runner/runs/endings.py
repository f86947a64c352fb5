"""Builds the reports for runs that end abnormally."""

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.contracts import ways_out
from shiftboss_common.contracts.restored import INTERRUPTION, RESTORED_BOOT
from shiftboss_common.text.units import format_duration, format_size
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.keeper.contract import Result
from shiftboss_runner.runs.run import Run, failure


def abnormal_end(run: Run, result: Result | None) -> RunReport | None:
    """Return the report for a run that neither exited by itself nor was told to stop, or None."""
    machine = run.context.settings.name
    if result is None:
        if run.spool.assignment.boot_id != run.context.boot_id:
            return _interruption(run, f"{machine} restarted while the task ran.")
        reason = "The process that watched over the task was killed, so the task was ended."
        return failure(reason, task_pb2.FAILURE_CODE_INTERRUPTED)
    if "start_error" in result:
        return failure(f"The task could not start ({result['start_error']}).")
    if "out_of_memory" in result:
        return failure(_memory_reason(run, result), task_pb2.FAILURE_CODE_OUT_OF_MEMORY)
    if result.get("timed_out"):
        timeout = run.task.timeout.ToTimedelta()
        figure = format_duration(timeout) if timeout.seconds >= 60 or timeout.days else ""
        reason = f"The task ran past its timeout of {figure or f'{timeout.total_seconds():g}s'}."
        return failure(reason + ways_out.more_time(run.task), task_pb2.FAILURE_CODE_TIMED_OUT)
    if result.get("interrupted"):
        if run.context.in_pod:
            return pod_stopped(run)
        if run.spool.assignment.boot_id == RESTORED_BOOT:
            return _interruption(run, INTERRUPTION)
        reason = f"The task was ended from outside Shiftboss, as when {machine} shuts down."
        return _interruption(run, reason)
    return None


def runner_stopped(run: Run) -> RunReport:
    return _interruption(run, f"The runner stopped while {run.task.agent} worked.")


def pod_stopped(run: Run) -> RunReport:
    pool = run.context.settings.name
    return _interruption(run, f"Its pod in {pool} was deleted or evicted while the task ran.")


def _interruption(run: Run, reason: str) -> RunReport:
    """Suspend an agent, which can resume, or fail a shell command, which could only start over."""
    if run.task.agent == SHELL:
        return failure(reason, task_pb2.FAILURE_CODE_INTERRUPTED)
    return RunReport(state=runner_pb2.RUN_STATE_SUSPENDED, reason=reason)


def _memory_reason(run: Run, result: Result) -> str:
    task, machine = run.task, run.context.settings.name
    limit, in_pod = task.memory_limit_bytes, run.context.in_pod
    if result["out_of_memory"] == "limit":
        reason = f"The task ran out of memory at its limit of {format_size(limit)}."
    elif in_pod:
        reason = f"Its pod in {machine} ran out of memory."
    else:
        reason = f"{machine} ran out of memory, and the kernel killed a process of the task."
    if limit and (in_pod or result["out_of_memory"] == "limit"):
        return reason + ways_out.more_memory(task, limit, limit=True)
    had = max(task.memory_bytes, result.get("peak_memory_bytes", 0))
    return reason + ways_out.more_memory(task, had, limit=False)
