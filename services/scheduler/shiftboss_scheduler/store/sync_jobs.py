"""Sync jobs: the pending repository operations that carry tasks' code between machines."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, delete, func, select, update

from shiftboss.internal.runner.v1.errands_pb2 import ErrandKind
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.store.tables import SYNC_JOBS

_h = SYNC_JOBS.c
_ADD = Prepared("""
    INSERT INTO hauls VALUES (:machine, :task_id, :kind, 0, 0)
    ON CONFLICT DO UPDATE SET number = number + :again
""")
_THIS_ONE = "machine = :machine AND task_id = :task_id AND kind = :kind AND number = :number"
_PUT_OFF = Prepared(f"UPDATE hauls SET due_time = :until WHERE {_THIS_ONE}")
_REMOVE = Prepared(f"DELETE FROM hauls WHERE {_THIS_ONE}")


@dataclass(frozen=True)
class SyncJob:
    machine: str
    task_id: int
    kind: ErrandKind.ValueType
    number: int


def add(db: Connection, machine: str, task_id: str, kind: int, *, again: bool = True) -> None:
    _ADD(db, {"machine": machine, "task_id": int(task_id), "kind": kind, "again": again})


def due_times(db: Connection) -> dict[str, datetime]:
    """Return when each machine's first job is due."""
    firsts = select(_h.machine, func.min(_h.due_time)).group_by(_h.machine)
    return {machine: from_micros(time) for machine, time in db.execute(firsts)}


def due(db: Connection, machine: str, now: datetime, limit: int) -> list[SyncJob]:
    query = select(_h.machine, _h.task_id, _h.kind, _h.number)
    query = query.where(_h.machine == machine, _h.due_time <= to_micros(now))
    return [SyncJob(*row) for row in db.execute(query.order_by(_h.task_id).limit(limit))]


def machines_for(db: Connection, first_task: str, last_task: str) -> list[str]:
    """Return the machines that have sync jobs for a range of tasks."""
    between = _h.task_id.between(int(first_task), int(last_task))
    return list(db.scalars(select(_h.machine).where(between).distinct()))


def put_off(db: Connection, job: SyncJob, until: datetime) -> None:
    _PUT_OFF(db, vars(job) | {"until": to_micros(until)})


def make_due_by(db: Connection, time: datetime) -> None:
    micros = to_micros(time)
    db.execute(update(SYNC_JOBS).where(_h.due_time > micros).values(due_time=micros))


def remove(db: Connection, job: SyncJob) -> None:
    _REMOVE(db, vars(job))


def forget_machine(db: Connection, machine: str) -> None:
    db.execute(delete(SYNC_JOBS).where(_h.machine == machine))
