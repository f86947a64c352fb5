"""What a machine may do with a task in a depot. This is where runs are fenced."""

from dataclasses import dataclass

from shiftboss.internal.runner.v1.depot_pb2 import Ticket
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.contracts.task_states import is_archived
from shiftboss_common.errors import NotFound, PermissionDenied
from shiftboss_scheduler.change import depots, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks, workspaces


@dataclass(frozen=True)
class Rights:
    task: Task
    machine: str
    at_home: bool
    reads: bool  # Without this, the machine may at most upload the work of a replaced run.
    moves: bool  # The machine may move the task's branch.
    # The machine may move the branch only from the tip that it last saw, as for a commit that a
    # person made on the home machine, or in a worktree that stayed after its merge.
    offers: bool
    access_name: str  # The name under which the depot records that this caller had the task.


def of(tx: Transaction, caller: Caller, ticket: Ticket) -> Rights:
    machine = caller.subject
    try:
        task = tasks.get(tx.db, ticket.task)
    except NotFound:
        raise refusal(machine) from None
    if depots.depot_key(workspaces.get_project(tx.db, task.project)) != ticket.depot:
        raise refusal(machine)
    run, at_home = runs.of_task(tx.db, task.id), machine == tx.home_of(task)
    if own := caller.only_run:  # A pod has none of the rights of its pool's other pods.
        is_current = run is not None and run.id == own
        return Rights(task, machine, False, is_current, is_current, offers=False, access_name=own)
    has_run = run is not None and run.machine == machine
    is_current = run is not None and has_run and run.id == ticket.run
    # A run that has not started yet will use the branch as it then finds it.
    at_rest = run is None or not run.started
    is_unsent = machine == saving.unsent_on(tx, task)
    # A person may go on in a merged task's worktree, which then brings the task back to review.
    has_kept = machine == task.machine and is_archived(task) and not task.archive_requested
    return Rights(
        task,
        machine,
        at_home,
        reads=at_home or has_run or is_unsent or machine == task.machine,
        moves=is_current or (is_unsent and at_rest and (has_run or run is None)),
        offers=(at_home or has_kept) and at_rest and not ticket.run,
        access_name=machine,
    )


def refusal(machine: str) -> PermissionDenied:
    return PermissionDenied(
        f"{machine} has no such task in that depot; a machine reaches only its own projects, and"
        " the tasks that it was given.",
        reason="NOT_ITS_DEPOT",
    )
