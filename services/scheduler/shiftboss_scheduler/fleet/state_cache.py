"""Builds the machines' states for the planner, rebuilding only those that have changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from shiftboss.load.v1.load_pb2 import Reading
from shiftboss_common.contracts import sandboxing
from shiftboss_scheduler.decide.model import MachineState
from shiftboss_scheduler.fleet.registry import MachineEntry
from shiftboss_scheduler.store import machines, runs, state_versions


class _Cached(NamedTuple):
    entry: MachineEntry
    version: int | None
    state: MachineState


class StateCache:
    """A cache that compares each entry with its inputs, and so needs no explicit invalidation.

    One input is a version token, which every write of a machine's runs or marks replaces. So the
    cache is also correct for a thread on an earlier snapshot, and after a rollback.
    """

    def __init__(self) -> None:
        self._cache: Mapping[str, _Cached] = {}

    def take(
        self, db: Connection, entries: Mapping[str, MachineEntry], readings: Mapping[str, Reading]
    ) -> list[MachineState]:
        known, current, fresh = self._cache, state_versions.all_versions(db), {}
        for name, entry in entries.items():
            cached, version, reading = known.get(name), current.get(name), readings.get(name)
            if cached is None or cached.entry is not entry or cached.version != version:
                cached = _Cached(entry, version, _state_of(db, entry, reading))
            elif cached.state.reading is not reading:
                cached = _Cached(entry, version, replace(cached.state, reading=reading))
            fresh[name] = cached
        self._cache = fresh
        return [cached.state for cached in fresh.values()]


def _state_of(db: Connection, entry: MachineEntry, reading: Reading | None) -> MachineState:
    machine = entry.machine
    return MachineState(
        machine.name,
        machine.max_running,
        connected=entry.connection is not None,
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
        trouble=entry.trouble,
        restarting=entry.restarting,
        sandbox_enabled=sandboxing.is_enabled_on(machine),
        sandbox_problem=sandboxing.problem_on(machine),
    )
