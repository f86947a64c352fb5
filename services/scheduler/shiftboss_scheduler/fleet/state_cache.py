"""Builds the machines' states for the planner, rebuilding only those that have changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from shiftboss.load.v1.load_pb2 import Reading
from shiftboss_scheduler.decide.model import MachineState
from shiftboss_scheduler.fleet.registry import Member
from shiftboss_scheduler.store import machines, runs, state_versions


class _Entry(NamedTuple):
    member: Member
    edition: int | None
    state: MachineState


class StateCache:
    """A cache that compares each entry with its inputs, and so needs no explicit invalidation.

    One input is a version token, which every write of a machine's runs or marks replaces. So the
    cache is also correct for a thread on an earlier snapshot, and after a rollback.
    """

    def __init__(self) -> None:
        self._entries: Mapping[str, _Entry] = {}

    def take(
        self, db: Connection, members: Mapping[str, Member], readings: Mapping[str, Reading]
    ) -> list[MachineState]:
        known, current, entries = self._entries, state_versions.all_editions(db), {}
        for name, member in members.items():
            entry, edition, reading = known.get(name), current.get(name), readings.get(name)
            if entry is None or entry.member is not member or entry.edition != edition:
                entry = _Entry(member, edition, _state_of(db, member, reading))
            elif entry.state.reading is not reading:
                entry = _Entry(member, edition, replace(entry.state, reading=reading))
            entries[name] = entry
        self._entries = entries
        return [entry.state for entry in entries.values()]


def _state_of(db: Connection, member: Member, reading: Reading | None) -> MachineState:
    machine = member.machine
    return MachineState(
        machine.name,
        machine.max_running,
        connected=member.line is not None,
        capabilities=frozenset(machine.capabilities),
        reading=reading,
        occupants=[run.occupant() for run in runs.on_machine(db, machine.name)],
        marks=machines.marks_on(db, machine.name),
        accounts=dict(machine.accounts),
        own=machine.own,
        drained=machine.drained,
        lost=machine.lost,
        sleeps=machine.sleeps,
        installed_agents=frozenset(machine.installed_agents),
        copied_projects=frozenset(machine.copied_projects),
        pool=machine.pool,
        spill=machine.spill,
        trouble=member.trouble,
        restarting=member.restarting,
    )
