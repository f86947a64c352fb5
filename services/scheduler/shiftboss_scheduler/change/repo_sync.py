"""Sync jobs, which send a task's code to the server, fetch it home, or release a worktree."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from shiftboss.internal.runner.v1 import errands_pb2
from shiftboss.internal.runner.v1.errands_pb2 import Errand, ErrandKind, ErrandResult
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_archived
from shiftboss_scheduler.change import saving, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, sync_jobs, tasks
from shiftboss_scheduler.store.sync_jobs import SyncJob

_AT_ONCE = 1000
_RETRY = timedelta(minutes=1)


@dataclass(frozen=True)
class Transfer:
    """One repository operation, and the sync jobs it serves, each with its task's run count."""

    errand: Errand
    jobs: dict[SyncJob, int]


def ask(tx: Transaction, task_id: str, machine: str, kind: ErrandKind.ValueType) -> None:
    if machine in tx.machines:
        sync_jobs.add(tx.db, machine, task_id, kind)
        tx.sync_jobs_changed = True


def release(tx: Transaction, task: Task) -> None:
    """Ask the machine of a task's latest run to release its worktree, unless it is the home."""
    if task.HasField("changes") and task.machine != tx.home_of(task):
        ask(tx, task.id, task.machine, errands_pb2.ERRAND_KIND_RELEASE)


def cap_retry_delays(tx: Transaction) -> None:
    """Cap the delay of pending retries at one minute."""
    sync_jobs.make_due_by(tx.db, tx.now + _RETRY)
    tx.sync_jobs_changed = True


def refresh_errand(tx: Transaction, task: Task) -> Errand:
    return work.errand(tx, task, errands_pb2.ERRAND_KIND_SEND)


def begin(tx: Transaction, machine: str) -> Sequence[Transfer]:
    """Return a machine's next transfers, and drop the sync jobs that are obsolete."""
    transfers: dict[object, Transfer] = {}
    for job in sync_jobs.due(tx.db, machine, tx.now, _AT_ONCE):
        task = tasks.get(tx.db, job.task_id)
        if not _is_wanted(tx, job, task):
            sync_jobs.remove(tx.db, job)
            continue
        # New tasks with the same base need the same commits, so they share a transfer.
        is_new = job.kind == errands_pb2.ERRAND_KIND_SEND and not (task.run_count or task.after)
        key = (task.project, task.base, task.branch) if is_new else job
        if key not in transfers:
            transfers[key] = Transfer(work.errand(tx, task, job.kind, machine), {})
        transfers[key].jobs[job] = task.run_count
    return list(transfers.values())


def finish(tx: Transaction, transfer: Transfer, result: ErrandResult) -> None:
    sends = transfer.errand.kind == errands_pb2.ERRAND_KIND_SEND
    for job, run_count in transfer.jobs.items():
        if tasks.was_deleted(tx.db, str(job.task_id)):
            continue
        task = tasks.get(tx.db, job.task_id)
        # Only a failed send from the home machine is final. The rest are retried, since another
        # machine must not keep the only copy of the work.
        if result.problem and not (sends and job.machine == tx.home_of(task)):
            sync_jobs.put_off(tx.db, job, tx.now + _RETRY)
        else:
            sync_jobs.remove(tx.db, job)
        if sends and _is_wanted(tx, job, task):
            if task.run_count == run_count and _needs_the_same(task, transfer.errand.task):
                _record_send_result(tx, task, job.machine, result.problem)
            else:
                ask(tx, task.id, job.machine, job.kind)


def _needs_the_same(task: Task, sent: Task) -> bool:
    return all(
        getattr(task, name) == getattr(sent, name)
        for name in ("project", "base", "branch", "after")
    )


def _record_send_result(tx: Transaction, task: Task, machine: str, problem: str) -> None:
    if not problem:
        task.unsent_machine = ""
        saving.reconsider(tx, task)
        if machine != tx.home_of(task):
            ask(tx, task.id, tx.home_of(task), errands_pb2.ERRAND_KIND_FETCH)
        return
    at_home = machine == tx.home_of(task)
    if at_home or task.HasField("relocation"):
        task.travel_problem = problem if at_home else ""
        task.ClearField("relocation")
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, f"It stays on {machine}. {problem}")


def _is_wanted(tx: Transaction, job: SyncJob, task: Task) -> bool:
    run = runs.of_task(tx.db, task.id)
    # During a run nothing is sent. The run's end adds a new job if one is needed.
    if job.kind == errands_pb2.ERRAND_KIND_SEND:
        return not run and saving.can_travel(task) and saving.unsent_on(tx, task) == job.machine
    if job.kind == errands_pb2.ERRAND_KIND_RELEASE:
        has_left = is_archived(task) or task.machine != job.machine
        return has_left and not (run and run.machine == job.machine)
    return True
