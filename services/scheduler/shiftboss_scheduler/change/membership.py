"""Changes to the fleet: machines that connect, are drained, stay disconnected, or are removed."""

from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.units import format_duration
from shiftboss_scheduler.change import merge_entries, moves, repo_sync, reports, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.fleet.registry import machine_named, own_name
from shiftboss_scheduler.notify import machine_notices
from shiftboss_scheduler.store import accounts, lanes, machines, repo_jobs, runs, tasks


def greet(tx: Transaction, machine: Machine) -> None:
    """Save a machine's description of itself, keeping the fields that only the scheduler sets."""
    former_name = own_name(tx.machines) if machine.own else machine.name
    former = machines.find(tx.db, former_name) or Machine()
    machine.drained, machine.copied_projects[:] = former.drained, former.copied_projects
    for name in ("connected", "running_count", "away_time", "lost"):
        machine.ClearField(name)
    was_alone = len(tx.machines) == 1
    tx.save_machine(machine)
    for name in set(former.added_accounts).difference(machine.added_accounts):
        others = (entry.machine for other, entry in tx.machines.items() if other != former_name)
        # An account that is added under that name later may be another log-in.
        if not any(name in (*one.agents, *one.accounts.values()) for one in (machine, *others)):
            accounts.remove(tx.db, name)
    if former.name not in ("", machine.name):
        _rename(tx, former.name, machine.name)
    elif was_alone and len(tx.machines) > 1:
        _refile_queue(tx)  # With a single machine, no jobs were created to send the code.


def drain(tx: Transaction, name: str, *, move: bool) -> None:
    _set(tx, name, drained=True)
    for task in _on_the_move(tx):
        if task.relocation.to_machine == name != task.machine:
            moves.call_off(tx, task, f"The move is called off. {name} is drained.")
    for run in runs.on_machine(tx.db, name) if move else ():
        moves.move_off(tx, tasks.get(tx.db, run.task_id))


def undrain(tx: Transaction, name: str) -> None:
    _set(tx, name, drained=False)
    for task in _on_the_move(tx):
        if task.machine == task.relocation.from_machine == name and not task.relocation.to_machine:
            moves.call_off(tx, task, f"{name} is drained no more, so the task stays.")


def needs_settling(tx: Transaction, name: str) -> bool:
    """Return whether `settle_absence` would change anything."""
    machine = tx.machines[name].machine
    if not (machine.lost or _sleeps(machine)) or _waiting_for(tx, name):
        return True
    on_it = (tasks.get(tx.db, run.task_id) for run in runs.on_machine(tx.db, name))
    return any(task.HasField("cancel_time") for task in on_it)


def settle_absence(tx: Transaction, name: str) -> None:
    """Abandon the runs of a machine that has been disconnected too long.

    A machine that is set to sleep keeps its runs, unless their tasks were cancelled.
    """
    if name not in tx.machines or tx.machines[name].connection:
        return
    sleeps = _sleeps(tx.machines[name].machine)
    reason = f"{name} has been away for {format_duration(tx.policy.settings.lost_after)}."
    if not (sleeps or tx.machines[name].machine.lost):
        _set(tx, name, lost=True)
        machine_notices.queue(tx.db, machine_notices.lost(name, reason, tx.now))
    for run in runs.on_machine(tx.db, name):
        if not sleeps or tasks.get(tx.db, run.task_id).HasField("cancel_time"):
            reports.give_up(tx, run, reason, task_pb2.FAILURE_CODE_MACHINE_LOST)
    for task in _waiting_for(tx, name):
        moves.call_off(tx, task, f"The move is called off. {reason}")


def report_crashes(tx: Transaction, name: str, detail: str) -> None:
    if not tx.policy.restored:
        machine_notices.queue(tx.db, machine_notices.crashing(name, "runner", detail, tx.now))


def move(tx: Transaction, task: Task, machine: str, *, after_turn: bool) -> None:
    """Move a task that has started. If its machine is disconnected, its run is abandoned."""
    moves.move(tx, task, machine, after_turn=after_turn)
    run = runs.of_task(tx.db, task.id)
    if run and run.machine != machine and not tx.machines[run.machine].connection:
        reason = f"{run.machine} is away, so the task goes on from its last returned commit."
        reports.give_up(tx, run, reason, task_pb2.FAILURE_CODE_MACHINE_LOST)


def check_removable(tx: Transaction, name: str) -> None:
    if machine_named(tx.machines, name).machine.own:
        raise FailedPrecondition(
            f"{name} is the server's own machine; to keep tasks off it, use `shiftboss drain`.",
            reason="MACHINE_OWN",
        )
    if tx.machines[name].trouble:
        raise FailedPrecondition(
            f"{name} is a pool; first take it out of config.toml, and restart the server.",
            reason="MACHINE_CONFIGURED",
        )


def remove(tx: Transaction, name: str) -> None:
    check_removable(tx, name)
    tx.remove_machine(name)
    repo_jobs.forget_machine(tx.db, name, repo_sync.KINDS)
    merge_entries.wake(tx)  # An entry may be waiting for the machine's work.
    reason = f"{name} was removed."
    for run in runs.on_machine(tx.db, name):
        reports.give_up(tx, run, reason, task_pb2.FAILURE_CODE_MACHINE_LOST)
    for task in _on_the_move(tx):
        if task.relocation.to_machine == name:
            moves.call_off(tx, task, f"The move is called off. {reason}")
    _refile_queue(tx)


def _sleeps(machine: Machine) -> bool:
    return machine.sleeps and not machine.own


def _set(tx: Transaction, name: str, **flags: bool) -> None:
    machine = machines.find(tx.db, name) or machine_named(tx.machines, name).machine
    for flag, value in flags.items():
        setattr(machine, flag, value)
    tx.save_machine(machine)


def _on_the_move(tx: Transaction) -> list[Task]:
    """Return the tasks with a pending move, including running and paused ones."""
    unfinished = tasks.unfinished(tx.db)
    return [task for task in unfinished if task.HasField("relocation")]


def _waiting_for(tx: Transaction, name: str) -> list[Task]:
    """Return the tasks that wait in the queue to move to a machine."""
    moving = (lane for lane in lanes.all_lanes(tx.db) if lane.shape.moving)
    waiting = (tasks.get(tx.db, waiter.task_id) for lane in moving for waiter in lane)
    return [task for task in waiting if task.relocation.to_machine == name]


def _refile_queue(tx: Transaction) -> None:
    for task in tasks.in_states(tx.db, [task_pb2.TASK_STATE_QUEUED]):
        if saving.can_travel(task):
            saving.reconsider(tx, task)


def _rename(tx: Transaction, former: str, name: str) -> None:
    """Rename a machine. Only the server's own machine can be renamed, as when its host is."""
    tx.remove_machine(former)
    repo_jobs.rename_machine(tx.db, former, name)
    tx.repo_jobs_changed = True
    for run in runs.on_machine(tx.db, former):
        run.machine = name
        runs.save(tx.db, run)
    for task in (tasks.get(tx.db, id) for id in tasks.mentioning(tx.db, former)):
        if task.state in ENDED and not (task.worktree or task.unsent_machine):
            continue  # The task has left nothing on the machine.
        fields = ("machine", "pinned_machine", "unsent_machine")
        if stale := [field for field in fields if getattr(task, field) == former]:
            for field in stale:
                setattr(task, field, name)
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
