"""Moves of a task from one machine to another: requesting, completing and cancelling them."""

from dataclasses import replace

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Relocation, Task
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change import lifecycle, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import reach
from shiftboss_scheduler.decide.model import SHELL, Shape, World
from shiftboss_scheduler.decide.plan import with_project_needs
from shiftboss_scheduler.decide.rules import FITNESS
from shiftboss_scheduler.fleet.registry import machine_named
from shiftboss_scheduler.store import runs
from shiftboss_scheduler.store.runs import Run


def has_begun(tx: Transaction, task: Task) -> bool:
    """Return whether the task has a run or a conversation. If not, a move only changes its pin."""
    return bool(task.agent_conversation_id or runs.of_task(tx.db, task.id))


def check_movable(tx: Transaction, task: Task, machine: str) -> None:
    machine_named(tx.machines, machine)
    if task.state in ENDED or task.HasField("cancel_time"):
        ended = task.state in ENDED
        text = lifecycle.state_text(task) if ended else "is being cancelled"
        raise FailedPrecondition(
            f"Task {task.id} {text}, so there is nothing to move.", reason="TASK_ENDED"
        )


def move(tx: Transaction, task: Task, machine: str, *, after_turn: bool) -> None:
    """Request the move of a task that has started."""
    if machine == task.machine:
        call_off(tx, task, "The move is called off.")
        return
    if problem := _why_bound(task):
        raise FailedPrecondition(f"Task {task.id} cannot move: {problem}", reason="TASK_BOUND")
    shape, world = _shape_and_world(tx, task)
    target = world.machine(machine)
    assert target is not None
    shape = replace(shape, pinned_to=machine)
    for rule in (*FITNESS, reach.connected):
        if wait := rule(shape, target, world):
            raise FailedPrecondition(
                f"Task {task.id} cannot move to {machine}: {wait.reason}.", reason="MACHINE_UNFIT"
            )
    _begin(tx, task, machine, after_turn=after_turn)


def move_off(tx: Transaction, task: Task) -> None:
    """Move an agent's task to any other machine after its current turn, if that is possible."""
    free = not (_why_bound(task) or task.HasField("relocation") or task.HasField("cancel_time"))
    if free and could_go_elsewhere(tx, task):
        _begin(tx, task, "", after_turn=True)


def call_off(tx: Transaction, task: Task, note: str) -> None:
    if not task.HasField("relocation"):
        return
    task.ClearField("relocation")
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    run = runs.of_task(tx.db, task.id)
    if run and not (task.HasField("pause") or task.HasField("cancel_time")):
        tx.set_desired_state(run, runner_pb2.DESIRED_STATE_UNSPECIFIED)


def arrive(task: Task, run: Run) -> str:
    """Complete the move of a task whose run has started, and return a note.

    The caller saves the task.
    """
    former = task.relocation.from_machine
    if former in ("", run.machine):
        return ""
    task.pinned_machine = task.pinned_machine and run.machine
    task.ClearField("relocation")
    return f"Moved from {former} to {run.machine}."


def try_elsewhere(tx: Transaction, run: Run, task: Task, report: RunReport, reason: str) -> bool:
    """Requeue a task whose run failed because of its machine. Return whether it was requeued."""
    set_up_failed = report.failure_code == task_pb2.FAILURE_CODE_SET_UP_FAILED
    former = task.relocation.from_machine
    if former not in ("", run.machine):
        task.ClearField("relocation")
        note = f"The move to {run.machine} failed, so the task stays on {former}."
    elif report.cannot_travel and not task.pinned_machine and run.machine != tx.home_of(task):
        task.travel_problem = reason
        note = f"The task cannot run on {run.machine}, so it stays on {tx.home_of(task)}."
    elif set_up_failed and not task.passed_over_machines and could_go_elsewhere(tx, task):
        task.passed_over_machines[run.machine] = reason
        note = f"The set-up failed on {run.machine}, so another machine is tried."
    else:
        return False
    lifecycle.requeue_or_pause(tx, task, f"{note} {reason}")
    return True


def could_go_elsewhere(tx: Transaction, task: Task) -> bool:
    """Return whether a machine other than the task's latest could take it, given free capacity."""
    if len(tx.machines) == 1 or task.pinned_machine or task.desktop or not saving.can_travel(task):
        return False
    shape, world = _shape_and_world(tx, task)
    return any(
        machine.name != task.machine
        and not machine.lost
        and not any(rule(shape, machine, world) for rule in FITNESS)
        for machine in world.machines
    )


def _shape_and_world(tx: Transaction, task: Task) -> tuple[Shape, World]:
    shape = saving.shape_of(tx, task)
    world = tx.world([shape])
    return with_project_needs(shape, world), world


def _why_bound(task: Task) -> str:
    if task.agent == SHELL:
        return "a command that has begun stays where it is; cancel it, and queue it again."
    if task.desktop:
        return "its desktop is on the server's own machine."
    if task.HasField("attachment"):
        return "a person has taken it over; wait until they leave its agent."
    if not saving.can_travel(task):
        return task.travel_problem or "it works in place, and its directory cannot travel."
    return ""


def _begin(tx: Transaction, task: Task, machine: str, *, after_turn: bool) -> None:
    run = runs.of_task(tx.db, task.id)
    task.relocation.CopyFrom(Relocation(from_machine=task.machine, to_machine=machine))
    when = " once its turn is over" if run and after_turn else ""
    note = f"Moving to {machine or 'another machine'}{when}."
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    if run:
        desired_state = (
            runner_pb2.DESIRED_STATE_PAUSE_AFTER_TURN
            if after_turn
            else runner_pb2.DESIRED_STATE_PAUSE_SOON
        )
        tx.set_desired_state(run, max(run.desired_state, desired_state))
