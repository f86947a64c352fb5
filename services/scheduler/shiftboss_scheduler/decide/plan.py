"""Decides which tasks start now, where, and why the rest wait."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from shiftboss_scheduler.decide.bands import Band, Group
from shiftboss_scheduler.decide.choice import Choice, choose, placement_note
from shiftboss_scheduler.decide.fallbacks import for_each_agent
from shiftboss_scheduler.decide.line import Line, Position
from shiftboss_scheduler.decide.model import (
    MachineState,
    Mark,
    Occupant,
    Shape,
    Start,
    Wait,
    Waiter,
    World,
)

Lanes = Mapping[Shape, Iterable[Waiter]]


@dataclass(frozen=True)
class Plan:
    starts: Sequence[Start]
    waits: Mapping[Shape, Wait]  # Why the remaining tasks wait, in each lane that was read.
    # The lanes that were not read. Only the words of a lane's reason may differ from its band's.
    waiting_bands: Sequence[tuple[Band, Wait]]
    desktop_askers: Sequence[Waiter]  # These take no capacity until their desktop runs.


def plan(
    lanes: Lanes, world: World, explain: Lanes | None = None, groups: Iterable[Group] = ()
) -> Plan:
    """Plan the starts, going through the tasks by rank. Each lane must yield its oldest task first.

    The queue is `lanes`, and the lanes in `groups`. A start only ever uses up capacity, so a lane
    whose first task must wait is read no further. The lanes in `explain` are always read, and only
    they get every machine's reason.
    """
    line, asked = Line(lanes, groups, world), explain or {}
    unread = dict(asked)
    starts, askers, waits, reserved = [], [], {}, False
    changes: list[Position] = []
    worlds = [world]  # At first, and after each change.
    while head := line.pop():
        unread.pop(head.shape, None)
        shape, choice = _choose_agent(head.shape, world, explain=head.shape in asked)
        machine, wait = choice.machine, choice.wait
        if wait is None:
            assert machine is not None
            if shape.lacks_desktop:
                askers.append(head.waiter)
                world = replace(world, awaiting_desktop=world.awaiting_desktop + 1)
            else:
                note = placement_note(shape, choice, world)
                starts.append(Start(head.waiter, shape, machine.name, note))
                world = world.having(_after_start(machine, starts[-1], world))
            line.advance(head)
        else:
            waits[head.shape] = wait
            line.hold(head, wait, world)
            if machine and wait.reserves and not reserved:
                world = world.having(replace(machine, reserved_for=head.waiter.task_id))
                reserved = True
        if world is not worlds[-1]:
            assert line.reached is not None
            changes.append(line.reached)
            worlds.append(world)
            line.release()
    for shape, waiters in unread.items():
        at_its_turn = worlds[bisect.bisect(changes, line.position(shape, next(iter(waiters))))]
        if wait := _choose_agent(shape, at_its_turn, explain=True)[1].wait:
            waits[shape] = wait
    return Plan(starts, waits, line.waiting_bands(), askers)


def marks_of(start: Start, world: World) -> list[Mark]:
    """Return the marks that a start sets on its machine, from which start gaps are measured."""
    if start.shape.frozen_on or not start.shape.takes_slot:
        return []
    heavy = [Mark.HEAVY_START] if start.shape.is_heavy else []
    return [*heavy, Mark.START] if world.policy.settings.start_gap else heavy


def _choose_agent(shape: Shape, world: World, *, explain: bool) -> tuple[Shape, Choice]:
    """Choose a machine for the first of a task's agents that can start.

    The returned shape has its project's needs and, on success, only that agent.
    """
    shape = with_project_needs(shape, world)
    if len(shape.agents) < 2:
        return shape, choose(shape, world, explain=explain)
    refusals: list[tuple[MachineState | None, Wait]] = []
    for chosen in for_each_agent(shape, world):
        if (choice := choose(chosen, world, explain=explain)).wait is None:
            return chosen, choice
        refusals.append((choice.machine, choice.wait))
    machine, wait = max(refusals, key=lambda refusal: refusal[1].reserves)
    reason = "; and ".join(dict.fromkeys(other.reason for _, other in refusals))
    until = min((other.until for _, other in refusals if other.until), default=None)
    return shape, Choice(machine, replace(wait, reason=reason, until=until))


def with_project_needs(shape: Shape, world: World) -> Shape:
    needs = world.project(shape).needs
    return replace(shape, needs=tuple(sorted({*shape.needs, *needs}))) if needs else shape


def _after_start(machine: MachineState, start: Start, world: World) -> MachineState:
    if start.shape.frozen_on:
        occupants = [
            replace(o, frozen=False, for_memory=False)
            if o.waiter.task_id == start.waiter.task_id
            else o
            for o in machine.occupants
        ]
    else:
        occupants = [*machine.occupants, Occupant(start.waiter, start.shape, world.now)]
    marks = {**machine.marks, **dict.fromkeys(marks_of(start, world), world.now)}
    return replace(machine, occupants=occupants, marks=marks)
