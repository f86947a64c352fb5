"""Finds the machines that can take a task, checking no more of them than necessary."""

from collections.abc import Sequence
from typing import NamedTuple

from shiftboss_scheduler.decide import memory
from shiftboss_scheduler.decide.model import MachineState, Shape, Wait, World
from shiftboss_scheduler.decide.rules import FLEET_WIDE, Rule, memory_free, rules_for, slot_free


class Refusal(NamedTuple):
    passed: int  # How many rules the machine passed.
    machine: MachineState
    wait: Wait


def find_candidates(
    shape: Shape, machines: Sequence[MachineState], world: World, *, everyone: bool
) -> tuple[list[MachineState], list[Refusal]]:
    """Return the machines that can take the task, and the refusals, most rules passed first.

    Unless `everyone` is set, refusals that cannot come first may be left out.
    """
    rules = rules_for(shape)
    takers: list[MachineState] = []
    refusals: list[Refusal] = []
    furthest, settled = -1, False
    for ceiling, tier in _tiers(rules, shape, machines, world):
        settled = settled or furthest > ceiling
        for machine in tier:
            if settled and not everyone:
                break
            if (refusal := _refusal(rules, shape, machine, world)) is None:
                takers.append(machine)
                furthest = len(rules)
                continue
            refusals.append(refusal)
            furthest, rule = max(furthest, refusal.passed), rules[refusal.passed]
            settled = rule in FLEET_WIDE or rule is slot_free or refusal.wait.reserves
    return takers, sorted(
        refusals, key=lambda refusal: (-refusal.passed, not refusal.wait.reserves)
    )


def _tiers(
    rules: Sequence[Rule], shape: Shape, machines: Sequence[MachineState], world: World
) -> list[tuple[int, Sequence[MachineState]]]:
    """Group the machines by the greatest number of rules that each could pass, highest first."""
    tiers: list[tuple[int, Sequence[MachineState]]] = []
    if slot_free in rules:
        tiers.append((rules.index(slot_free), [m for m in machines if m.full]))
        machines = [m for m in machines if not m.full]
    if memory_free in rules:
        short: list[MachineState] = []
        roomy: list[MachineState] = []
        for machine in machines:
            (roomy if memory.fits(shape, machine, world.policy) else short).append(machine)
        tiers.append((rules.index(memory_free), short))
        machines = roomy
    return [(len(rules), machines), *reversed(tiers)]


def _refusal(
    rules: Sequence[Rule], shape: Shape, machine: MachineState, world: World
) -> Refusal | None:
    for passed, rule in enumerate(rules):
        if wait := rule(shape, machine, world):
            return Refusal(passed, machine, wait)
    return None
