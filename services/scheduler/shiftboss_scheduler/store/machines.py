"""The machines' records, and their marks: the times of the last start and the last eviction."""

from datetime import datetime

from sqlalchemy import Connection, bindparam, delete, insert, select

from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.decide.model import Mark
from shiftboss_scheduler.store import state_versions
from shiftboss_scheduler.store.tables import MACHINES, MARKS

_MARKS = Prepared(select(MARKS).where(MARKS.c.machine == bindparam("machine")))
_SET_MARK = Prepared(insert(MARKS).prefix_with("OR REPLACE"))


def all_machines(db: Connection) -> list[Machine]:
    return [Machine.FromString(record) for record in db.scalars(select(MACHINES.c.record))]


def save(db: Connection, machine: Machine) -> None:
    row = {"name": machine.name, "record": machine.SerializeToString()}
    db.execute(insert(MACHINES).prefix_with("OR REPLACE"), row)


def find(db: Connection, name: str) -> Machine | None:
    record = db.scalar(select(MACHINES.c.record).where(MACHINES.c.name == name))
    return None if record is None else Machine.FromString(record)


def remove(db: Connection, name: str) -> None:
    db.execute(delete(MACHINES).where(MACHINES.c.name == name))
    db.execute(delete(MARKS).where(MARKS.c.machine == name))
    state_versions.renew(db, name)


def marks_on(db: Connection, machine: str) -> dict[Mark, datetime]:
    return {Mark(kind): from_micros(time) for _, kind, time in _MARKS(db, {"machine": machine})}


def set_mark(db: Connection, machine: str, mark: Mark, now: datetime) -> None:
    _SET_MARK(db, {"machine": machine, "kind": mark.value, "time": to_micros(now)})
    state_versions.renew(db, machine)
