"""Chooses a task's machine: rules out those that cannot take it, and ranks the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shiftboss.load.v1.load_pb2 import Level
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.contracts.restored import HOLD_REASON
from shiftboss_common.text.plain import counted, enum_word
from shiftboss_common.text.units import format_size
from shiftboss_scheduler.decide import memory
from shiftboss_scheduler.decide.candidates import find_candidates
from shiftboss_scheduler.decide.model import MachineState, Shape, Wait, World
from shiftboss_scheduler.decide.reach import only_machine

_NO_MACHINE = Wait(
    task_pb2.WAIT_CODE_NO_MACHINE, "no runner has connected yet; `shiftboss up -d` starts one"
)
_RESTORED = Wait(task_pb2.WAIT_CODE_RESTORED, HOLD_REASON)
_FULL_LOAD_PER_CORE = 2
# Having the project saves a download and a first set-up, which is worth a tenth of a machine.
_PROJECT_BONUS = 0.1
_REASONS_GIVEN = 8


@dataclass(frozen=True)
class Choice:
    """The machine that takes the task or, if `wait` is set, the one that passed most rules."""

    machine: MachineState | None
    wait: Wait | None = None
    why: str = ""  # Why this machine was chosen, for the placement note.


def choose(shape: Shape, world: World, *, explain: bool) -> Choice:
    """Choose a machine for a task, or return why it must wait.

    The reason is that of the machine that passed most rules, or with `explain` that of every
    machine.
    """
    if world.policy.restored:
        return Choice(None, _RESTORED)
    only = only_machine(shape)
    machines = _candidates(only, world)
    if not machines:
        reason = f"it can run only on {only}, which is not among the machines"
        if not only:
            reason = "the server has no runner of its own; name a machine with --machine"
        known = only or world.machines
        return Choice(None, replace(_NO_MACHINE, reason=reason) if known else _NO_MACHINE)
    takers, refusals = find_candidates(shape, machines, world, everyone=explain)
    if shape.merge_check and len(machines) > 1:  # Its commit and its worktree are at home.
        for machine in takers:
            if machine.is_named(shape.home):
                return Choice(machine, why=", the project's own machine")
    if takers:
        first = [machine for machine in takers if not machine.spill]
        choice = _best_of(first or takers, shape, world)
        if first and len(first) == 1 < len(takers):
            return replace(choice, why=", which has room, so that nothing spills")
        return choice
    _, machine, wait = refusals[0]
    if len(refusals) > 1:
        until = min((other.wait.until for other in refusals if other.wait.until), default=None)
        wait = replace(wait, until=until)
    if explain and len(world.machines) > 1:
        bound = "" if only is None else f"; it can run only on {machine.name}"
        wait = replace(wait, reason=_joined([other.wait for other in refusals]) + bound)
    return Choice(machine, wait)


def headroom(machine: MachineState, world: World) -> float:
    """Return the mean of the free fractions of a machine's slots, memory and cores."""
    shares = [1 - len(machine.running) / max(machine.max_running, 1)]
    room = memory.room(machine, world.policy)
    if machine.reading and room:
        shares.append(max(room.spare, 0) / max(room.capacity, 1))
        shares.append(max(1 - machine.reading.load_per_core / _FULL_LOAD_PER_CORE, 0))
    return sum(shares) / len(shares)


def placement_note(shape: Shape, choice: Choice, world: World) -> str:
    machine = choice.machine
    assert machine is not None
    slot = f"slot {len(machine.running) + 1} of {machine.max_running}"
    facts = [slot if shape.takes_slot else "in no slot"]
    if reading := machine.reading:
        facts += [
            enum_word(Level, reading.level),
            f"{reading.load_per_core:.1f} load per core",
            f"{format_size(reading.memory_available_bytes)} available",
        ]
    if booked := memory.booking(shape, world.policy):
        facts.append(f"{format_size(booked)} booked ({shape.basis})")
    skipping = ", skipping the queue" if shape.skip_queue else ""
    verb = "Thawed" if shape.frozen_on else "Started"
    return f"{verb} on {machine.name}{choice.why}{skipping}: {', '.join(facts)}."


def _candidates(only: str | None, world: World) -> Sequence[MachineState]:
    if only is None:
        return world.machines
    if not only:
        return [machine for machine in world.machines if machine.own]
    return [machine] if (machine := world.machine(only)) else []


def _has_project(shape: Shape, machine: MachineState) -> bool:
    return machine.is_named(shape.home) or shape.project in machine.copied_projects


def _best_of(takers: Sequence[MachineState], shape: Shape, world: World) -> Choice:
    if len(takers) == 1:
        return Choice(takers[0], why=_why_no_other(shape, world))
    free = {machine.name: headroom(machine, world) for machine in takers}
    best = max(takers, key=lambda m: free[m.name] + _PROJECT_BONUS * _has_project(shape, m))
    if free[best.name] < max(free.values()):
        return Choice(best, why=", which has the project already")
    return Choice(best, why=f", which has the most headroom of {len(takers)} machines")


def _why_no_other(shape: Shape, world: World) -> str:
    if len(world.machines) == 1 or shape.frozen_on:
        return ""
    if shape.pinned_to:
        return ", to which it was moved" if shape.moving else ", to which it is pinned"
    if not shape.travels:
        return ", which its directory cannot leave"
    return ", the only machine that could take it"


def _joined(waits: Sequence[Wait]) -> str:
    reasons = list(dict.fromkeys(wait.reason for wait in waits))
    if rest := reasons[_REASONS_GIVEN:]:
        reasons[_REASONS_GIVEN:] = [f"nor can {counted(len(rest), 'other machine')} take it"]
    return "; ".join(reasons)
