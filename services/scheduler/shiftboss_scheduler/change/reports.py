"""Updates runs and tasks from a runner's reports. Handling a report twice changes nothing."""

from datetime import timedelta

from shiftboss.internal.runner.v1 import repo_ops_pb2, runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse, Hello, RunOrder, RunReport
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.restored import INTERRUPTION, RESTORED_BOOT
from shiftboss_common.times import from_micros
from shiftboss_scheduler.change import (
    agent_reports,
    editing,
    lifecycle,
    moves,
    outages,
    placing,
    repo_sync,
    sandbox_reports,
    saving,
    work,
)
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import RESTARTABLE_FAILURES
from shiftboss_scheduler.decide.model import SHELL, Mark
from shiftboss_scheduler.store import machines, runs, tasks
from shiftboss_scheduler.store.runs import Run

_MAX_TEXT_CHARACTERS = 2000
_ENDS = (
    runner_pb2.RUN_STATE_SUCCEEDED,
    runner_pb2.RUN_STATE_FAILED,
    runner_pb2.RUN_STATE_STOPPED,
    runner_pb2.RUN_STATE_SUSPENDED,
    runner_pb2.RUN_STATE_CONFLICTED,
    *agent_reports.TURNED_AWAY,
)


def handle_hello(tx: Transaction, hello: Hello) -> None:
    """Resend the orders that the runner may have missed, and resolve the runs that it lacks."""
    held = set(hello.runs)
    for run in runs.on_machine(tx.db, hello.machine.name):
        if run.id not in held:
            _settle_missing(tx, run, tasks.get(tx.db, run.task_id), hello)
        elif run.order_number:
            tx.set_desired_state(run, run.desired_state)


def give_up(tx: Transaction, run: Run, reason: str, code: task_pb2.FailureCode.ValueType) -> None:
    """End a run for which no more reports are expected. Any later report of it is ignored."""
    lost = RunReport(
        state=runner_pb2.RUN_STATE_FAILED if run.is_shell else runner_pb2.RUN_STATE_SUSPENDED,
        reason=reason,
        failure_code=code,
        last_message=(task := tasks.get(tx.db, run.task_id)).last_message,
        sandboxed=task.sandboxed,
    )
    if task.HasField("cancel_time"):
        lost.state = runner_pb2.RUN_STATE_STOPPED
    _finish(tx, run, lost)


def take_back(tx: Transaction, run: Run, note: str) -> None:
    """Undo the placement of a run that never started."""
    task = tasks.get(tx.db, run.task_id)
    with editing.ending_run(tx, task):
        _take_back(tx, run, task, note)


def _take_back(tx: Transaction, run: Run, task: Task, note: str) -> None:
    runs.remove(tx.db, run)
    task.run_count -= 1
    task.machine = task.placement_note = ""
    task.ClearField("start_time")
    if task.HasField("cancel_time"):
        state, reason = task_pb2.TASK_STATE_CANCELLED, lifecycle.why_cancelled(task)
        lifecycle.end(tx, task, state, reason, was_running=False)
    else:
        lifecycle.requeue_or_pause(tx, task, note)


def frees_room(report: RunReport) -> bool:
    """Return whether a report may let other tasks start, and so needs a scheduling pass.

    A model's answer counts, since it can end an outage of the account.
    """
    return report.state in (*_ENDS, runner_pb2.RUN_STATE_FROZEN) or report.model_answered


def handle_report(tx: Transaction, machine: str, report: RunReport) -> None:
    run = runs.get(tx.db, report.run)
    if run and run.machine != machine:
        return
    if report.state in _ENDS:
        if run:
            _finish(tx, run, report)
        tx.tell(machine, ConnectResponse(recorded_runs=[report.run]))
    elif run is None:
        stop = RunOrder(run=report.run, desired_state=runner_pb2.DESIRED_STATE_STOP)
        tx.tell(machine, ConnectResponse(orders=[stop]))
    elif report.state != runner_pb2.RUN_STATE_STARTING:
        _note_progress(tx, run, report)


def _settle_missing(tx: Transaction, run: Run, task: Task, hello: Hello) -> None:
    # A runner writes a run to its spool before starting it, but does not sync the write. So within
    # one boot a missing run never started, while after a power cut it may have.
    rebooted = run.boot_id != hello.boot_id
    if run.started or rebooted:
        cause = "restarted" if rebooted else "lost its record of the run"
        reason = f"{run.machine} {cause} while the task ran."
        reason = INTERRUPTION if run.boot_id == RESTORED_BOOT else reason
        give_up(tx, run, reason, task_pb2.FAILURE_CODE_INTERRUPTED)
    elif not hello.leaving:
        # Assign even a run that is to stop: its first assignment may still be in flight.
        placing.assign(tx, run, task)
        if run.order_number:
            tx.set_desired_state(run, run.desired_state)
    else:
        take_back(tx, run, "")


def _note_progress(tx: Transaction, run: Run, report: RunReport) -> None:
    task = tasks.get(tx.db, run.task_id)
    before, is_first = task.SerializeToString(), not run.started
    run.started, task.update_from_base = True, False
    _take_work(tx, task, report)
    sandbox_reports.apply_report(tx, task, report)
    # No checkout by now means that the runner found no repository.
    task.checkout = task.checkout or work_pb2.CHECKOUT_IN_PLACE
    if not run.is_shell:
        agent_reports.apply_report(tx, run, task, report)
    runs.save(tx.db, run)
    if is_first:
        task.state = task_pb2.TASK_STATE_RUNNING
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_STARTED, moves.arrive(task, run))
    elif task.SerializeToString() != before:
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    if not run.is_shell:
        agent_reports.handle_request(tx, task, run, report)
    # A report from before the latest order may describe a freeze that has been thawed since.
    frozen = report.state == runner_pb2.RUN_STATE_FROZEN and report.order_number == run.order_number
    if frozen and task.pause.state == pause_pb2.PAUSE_STATE_PAUSING:
        run.frozen = task.pause.interrupted = True
        runs.save(tx.db, run)
        _mark_eviction(tx, run)
        lifecycle.requeue_or_pause(tx, task, "The command is frozen.")


def _finish(tx: Transaction, run: Run, report: RunReport) -> None:
    task = tasks.get(tx.db, run.task_id)
    with editing.ending_run(tx, task):
        _record_end(tx, run, task, report)


def _record_end(tx: Transaction, run: Run, task: Task, report: RunReport) -> None:
    if not run.is_shell:
        agent_reports.apply_report(tx, run, task, report)
        if report.state == runner_pb2.RUN_STATE_SUSPENDED and report.HasField("approval"):
            # The approval request was made, and timed out, while the runner was disconnected.
            runs.save(tx.db, run)
            agent_reports.handle_request(tx, task, run, report)
            run = runs.get(tx.db, run.id) or run
        agent_reports.leave_for_next_run(tx, run, task, report)
    runs.remove(tx.db, run)
    tx.ended_runs.append(report.state)
    _mark_eviction(tx, run)
    _take_figures(task, report)
    took = max(tx.now - from_micros(run.start_time), timedelta(0))
    task.run_duration.FromTimedelta(task.run_duration.ToTimedelta() + took)
    sandbox_reports.apply_report(tx, task, report)
    # A run that ended before it could report its start has still updated the branch.
    task.update_from_base &= report.state != runner_pb2.RUN_STATE_SUCCEEDED
    _take_work(tx, task, report)
    if report.HasField("branch_status"):
        _note_return(tx, run, task, report)
    elif report.failure_code == task_pb2.FAILURE_CODE_MACHINE_LOST:
        _forgo_unsent(tx, run, task)
    if report.peak_memory_bytes > 0:
        saving.learn_peak(tx, task, whole_run=report.state == runner_pb2.RUN_STATE_SUCCEEDED)
    reason, was_running = report.reason[:_MAX_TEXT_CHARACTERS], not run.frozen
    if task.HasField("cancel_time"):
        # The run may have ended before the order to stop reached it. The caller was told that the
        # task is cancelled, so that end must start no dependent task, retry or push.
        reason = lifecycle.why_cancelled(task)
        lifecycle.end(tx, task, task_pb2.TASK_STATE_CANCELLED, reason, was_running=was_running)
    elif report.state == runner_pb2.RUN_STATE_SUCCEEDED:
        if not agent_reports.holds_back_success(tx, task, report):
            lifecycle.end(tx, task, task_pb2.TASK_STATE_SUCCEEDED, "", was_running=was_running)
    elif report.state == runner_pb2.RUN_STATE_FAILED:
        if moves.try_elsewhere(tx, run, task, report, reason):
            return
        task.failure_code = report.failure_code or task_pb2.FAILURE_CODE_ERROR
        if task.failure_code in RESTARTABLE_FAILURES:
            agent_reports.restart_or_fail(tx, run, task, reason)
        else:
            lifecycle.fail(tx, task, reason, was_running=was_running)
    elif report.state == runner_pb2.RUN_STATE_STOPPED:
        lifecycle.end(tx, task, task_pb2.TASK_STATE_CANCELLED, reason, was_running=was_running)
    elif report.state == runner_pb2.RUN_STATE_CONFLICTED:
        work.wait_out_conflict(tx, task, reason)
    elif report.state in agent_reports.TURNED_AWAY:
        outages.turn_away(tx, run, task, report)
    elif task.HasField("pause"):
        task.pause.interrupted = True
        lifecycle.requeue_or_pause(tx, task, reason)
    elif task.HasField("relocation"):
        lifecycle.requeue_or_pause(tx, task, reason)
    elif agent_reports.lost_its_pod(tx, run, task):
        agent_reports.replace_pod_or_fail(tx, task, reason)
    else:
        when = (
            "once it has an answer" if task.HasField("pending_approval") else "when there is room"
        )
        note = f"{reason} The task goes on {when}.".lstrip()
        lifecycle.requeue_or_pause(tx, task, note)


def _take_figures(task: Task, report: RunReport) -> None:
    if report.HasField("exit_code"):
        task.exit_code = report.exit_code
    if report.last_message or task.agent == SHELL or report.state == runner_pb2.RUN_STATE_SUCCEEDED:
        task.last_message = report.last_message[-_MAX_TEXT_CHARACTERS:]
    task.peak_memory_bytes = max(report.peak_memory_bytes, task.peak_memory_bytes)


def _take_work(tx: Transaction, task: Task, report: RunReport) -> None:
    if report.HasField("branch_status"):
        work.record_run_status(tx, task, report.branch_status)
    if report.HasField("check_result"):
        task.check_result.CopyFrom(report.check_result)


def _note_return(tx: Transaction, run: Run, task: Task, report: RunReport) -> None:
    """Queue the job that brings work done on another machine to the task's home."""
    task.unsent_machine = "" if report.returned else run.machine
    if run.machine == (home := tx.home_of(task)):
        return
    if report.returned:
        repo_sync.ask(tx, task.id, home, repo_ops_pb2.REPO_OP_KIND_FETCH)
    else:
        repo_sync.ask(tx, task.id, run.machine, repo_ops_pb2.REPO_OP_KIND_SEND)


def _forgo_unsent(tx: Transaction, run: Run, task: Task) -> None:
    """Give up a lost machine's unsent work, so that the task resumes from what the server has.

    The home machine is exempt, since the task cannot run without the code that it holds.
    """
    if task.unsent_machine == run.machine != tx.home_of(task):
        task.unsent_machine = ""


def _mark_eviction(tx: Transaction, run: Run) -> None:
    if run.desired_state == runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE:
        machines.set_mark(tx.db, run.machine, Mark.EVICTION, tx.now)
