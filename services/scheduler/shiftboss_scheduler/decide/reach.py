"""The rules that exclude a machine for a task, however much free capacity the machine has."""

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2
from shiftboss_common.text.units import format_duration
from shiftboss_scheduler.decide.model import MachineState, Shape, Wait, World


def only_machine(shape: Shape) -> str | None:
    """Return the only machine that may take a task ("" for the server's own), or None for any."""
    return shape.frozen_on or shape.pinned_to or (None if shape.travels else shape.home)


def absence(machine: MachineState) -> Wait:
    if machine.asleep:
        return Wait(task_pb2.WAIT_CODE_ASLEEP, f"{machine.name} is asleep")
    if machine.pool:
        return Wait(task_pb2.WAIT_CODE_CLUSTER, f"the pool {machine.name} is not in config.toml")
    way_out = "; `shiftboss up -d` starts it" if machine.own else ""
    return Wait(
        task_pb2.WAIT_CODE_NO_MACHINE, f"the runner of {machine.name} is not connected{way_out}"
    )


def connected(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if not machine.connected:
        return absence(machine)
    if machine.restarting and not shape.frozen_on:
        return Wait(
            task_pb2.WAIT_CODE_NO_MACHINE,
            f"the runner of {machine.name} restarts first, once its agents have ended their turns",
        )
    if machine.trouble is None or shape.frozen_on:  # A frozen command already has its pod.
        return None
    if problem := machine.trouble.problem.rstrip("."):
        return Wait(task_pb2.WAIT_CODE_CLUSTER, f"{machine.name} can start nothing. {problem}")
    for setback in machine.trouble.setbacks:
        if world.now < setback.until and shape.booking >= setback.least_booking:
            reason = (
                f"{setback.reason}; the next try is in {format_duration(setback.until - world.now)}"
            )
            return Wait(task_pb2.WAIT_CODE_CLUSTER, reason, until=setback.until)
    return None


def not_drained(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if not machine.drained:
        return None
    return Wait(task_pb2.WAIT_CODE_DRAINED, f"{machine.name} is drained")


def has_agent(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if not shape.agents or shape.agent in machine.installed_agents:
        return None
    # On the home machine the agent was looked up on the submitter's PATH, which the runner's list
    # ignores.
    if machine.is_named(shape.home) and (
        only_machine(shape) is not None
        or not any(shape.agent in other.installed_agents for other in world.machines)
    ):
        return None
    return Wait(task_pb2.WAIT_CODE_NO_AGENT, f"{machine.name} does not have {shape.agent}")


def can_sandbox(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    # What a machine said before it went away may be out of date, and its absence comes first.
    if not (machine.sandbox_problem and machine.connected) or shape.frozen_on:
        return None
    if shape.sandbox == sandbox_pb2.SANDBOX_MODE_OFF or not (
        shape.sandbox or machine.sandbox_enabled
    ):
        return None
    return Wait(
        task_pb2.WAIT_CODE_NEEDS,
        f"no sandbox can be made on {machine.name}: {machine.sandbox_problem}",
    )


def has_desktops(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if machine.own or not shape.lacks_desktop:
        return None
    return Wait(task_pb2.WAIT_CODE_NEEDS, "only the server's own machine has desktops")


def not_passed_over(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if machine.name not in shape.passed_over or shape.pinned_to:
        return None
    return Wait(task_pb2.WAIT_CODE_NO_MACHINE, f"it has been taken off {machine.name}")


def near_its_history(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    """Keep an agent on the machine that has its history, unless that machine can never take it."""
    if shape.history_on is None or shape.pinned_to or machine.is_named(shape.history_on):
        return None
    former = world.machine(shape.history_on)
    # In a pool, the history was lost with the pod.
    if not shape.travels or not former or former.pool:
        return None
    if former.drained or former.lost or former.name in shape.passed_over:
        return None
    return Wait(
        task_pb2.WAIT_CODE_NO_MACHINE,
        f"its agent's history is on {former.name}, which only `shiftboss move` leaves behind",
    )


def has_code(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if not (shape.travels or machine.is_named(shape.home)):
        return Wait(
            task_pb2.WAIT_CODE_NEEDS,
            f"its repository cannot go to {machine.name}; `shiftboss show` says why",
        )
    if not shape.unsent_on:
        return None
    # A new task waits for its code to be sent even on its home machine, or every task would start
    # there, as a merge check should.
    has_a_choice = only_machine(shape) is None and len(world.machines) > 1 and not shape.begun
    if machine.name == shape.unsent_on and (shape.merge_check or not has_a_choice):
        return None
    holder = world.machine(shape.unsent_on)
    if holder and not holder.connected:
        reason = f"its code is still on {holder.name}, and {absence(holder).reason}"
    else:
        reason = f"its code is on its way from {shape.unsent_on} to the server"
    return Wait(task_pb2.WAIT_CODE_SENDING, reason)
