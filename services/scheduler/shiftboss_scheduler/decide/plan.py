"""Decides which tasks start now, where, and why the rest wait."""

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from shiftboss_scheduler.decide.choice import Choice, choose, placement_note
from shiftboss_scheduler.decide.fallbacks import for_each_agent
from shiftboss_scheduler.decide.model import (
    MachineState,
    Mark,
    Occupant,
    Plan,
    Shape,
    Start,
    Wait,
    Waiter,
    World,
)
from shiftboss_scheduler.decide.rank import Rank, rank

# A lane's first task: False if it was evicted, its rank, the lane's index, and the task.
_Head = tuple[bool, Rank, int, Waiter]


def plan(
    lanes: Mapping[Shape, Iterable[Waiter]], world: World, explain: Collection[Shape] = ()
) -> Plan:
    """Plan the starts, going through the tasks by rank. Each lane must yield its oldest task first.

    A start only ever uses up capacity, so a lane whose first task must wait is read no further.
    Only the lanes in `explain` get every machine's reason.
    """
    shapes = list(lanes)
    waiters = [iter(lanes[shape]) for shape in shapes]
    heads: list[_Head] = []
    for_memory = {o.waiter.task_id for m in world.machines for o in m.evicted}

    def advance(lane: int) -> None:
        if waiter := next(waiters[lane], None):
            can_wait = waiter.task_id not in for_memory
            heapq.heappush(heads, (can_wait, rank(shapes[lane], waiter, world.now), lane, waiter))

    for lane in range(len(shapes)):
        advance(lane)
    starts, askers, waits, reserved = [], [], {}, False
    owed = {lane for lane, shape in enumerate(shapes) if _is_owed_a_turn(shape, world)}
    while heads:
        *_, lane, waiter = _next_head(heads, shapes, owed)
        shape = with_project_needs(shapes[lane], world)
        shape, choice = _choose_agent(shape, world, explain=shapes[lane] in explain)
        machine, wait = choice.machine, choice.wait
        if wait is None:
            assert machine is not None
            if shape.lacks_desktop:
                askers.append(waiter)
                world = replace(world, awaiting_desktop=world.awaiting_desktop + 1)
            else:
                note = placement_note(shape, choice, world)
                starts.append(Start(waiter, shape, machine.name, note))
                world = world.having(_after_start(machine, starts[-1], world))
            advance(lane)
            continue
        waits[shapes[lane]] = wait
        if machine and wait.reserves and not reserved:
            world, reserved = world.having(replace(machine, reserved_for=waiter.task_id)), True
    return Plan(starts, waits, askers)


def marks_of(start: Start, world: World) -> list[Mark]:
    """Return the marks that a start sets on its machine, from which start gaps are measured."""
    if start.shape.frozen_on or not start.shape.takes_slot:
        return []
    heavy = [Mark.HEAVY_START] if start.shape.is_heavy else []
    return [*heavy, Mark.START] if world.policy.settings.start_gap else heavy


def _is_owed_a_turn(shape: Shape, world: World) -> bool:
    """Return whether a usage limit has interrupted work that was under way."""
    if shape.parked or not (shape.begun and world.accounts):
        return shape.parked
    accounts = (world.account(machine, shape.agent) for machine in world.machines)
    return any(account and account.HasField("usage_limit") for account in accounts)


def _next_head(heads: list[_Head], shapes: Sequence[Shape], owed: set[int]) -> _Head:
    """Pop the highest-ranked task, unless one interrupted by a usage limit wants the same agent."""
    if owed and (first := heads[0][2]) not in owed:
        before = [h for h in heads if h[2] in owed and shapes[h[2]].agent in shapes[first].agents]
        if before:
            heads.remove(head := min(before))
            heapq.heapify(heads)
            return head
    return heapq.heappop(heads)


def _choose_agent(shape: Shape, world: World, *, explain: bool) -> tuple[Shape, Choice]:
    """Choose a machine for the first of a task's agents that can start.

    On success, the returned shape has only that agent.
    """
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
