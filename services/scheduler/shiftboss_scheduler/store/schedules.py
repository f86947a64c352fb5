"""Schedules. Their tasks can be large and hold secrets, so those are in a table of their own."""

from datetime import datetime

from sqlalchemy import Connection, Table, delete, func, insert, select, update
from sqlalchemy.dialects.sqlite import insert as upsert
from sqlmodel import Field

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.schedules_pb2 import Schedule
from shiftboss_common.errors import NotFound
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import from_micros, from_timestamp, to_micros
from shiftboss_scheduler.store.tables import Base


class ScheduleRow(Base, table=True):
    __tablename__ = "schedules"

    id: str = Field(primary_key=True)
    # Its next time, or 0 if one of its tasks has ended since it was last looked at.
    wake_time: int | None = Field(index=True)
    record: bytes


class ScheduleInputsRow(Base, table=True):
    __tablename__ = "schedule_inputs"

    id: str = Field(primary_key=True, foreign_key="schedules.id")
    record: bytes


SCHEDULES: Table = Base.metadata.tables["schedules"]
INPUTS: Table = Base.metadata.tables["schedule_inputs"]
_s = SCHEDULES.c


def find(db: Connection, id: str) -> Schedule | None:
    record = db.scalar(select(_s.record).where(_s.id == id))
    return None if record is None else Schedule.FromString(record)


def get(db: Connection, id: str) -> Schedule:
    if (schedule := find(db, id)) is None:
        raise NotFound(
            f'There is no schedule "{one_line(id, 70)}"; `shiftboss schedule list` has the names.',
            reason="SCHEDULE_UNKNOWN",
        )
    return schedule


def page(db: Connection, after: str, size: int) -> list[Schedule]:
    query = select(_s.record).where(_s.id > after).order_by(_s.id).limit(size)
    return list(map(Schedule.FromString, db.scalars(query)))


def count(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(SCHEDULES)).scalar_one()


def save(db: Connection, schedule: Schedule) -> None:
    has_next = schedule.HasField("next_time")
    wake_time = to_micros(from_timestamp(schedule.next_time)) if has_next else None
    row = {"wake_time": wake_time, "record": schedule.SerializeToString()}
    statement = upsert(SCHEDULES).values(id=schedule.id, **row)
    db.execute(statement.on_conflict_do_update(index_elements=[_s.id], set_=row))


def inputs(db: Connection, id: str) -> BatchCreateTasksRequest:
    record = db.execute(select(INPUTS.c.record).where(INPUTS.c.id == id)).scalar_one()
    return BatchCreateTasksRequest.FromString(record)


def save_inputs(db: Connection, id: str, tasks: BatchCreateTasksRequest) -> None:
    row = {"id": id, "record": tasks.SerializeToString()}
    db.execute(insert(INPUTS).prefix_with("OR REPLACE"), row)


def remove(db: Connection, id: str) -> None:
    db.execute(delete(INPUTS).where(INPUTS.c.id == id))
    db.execute(delete(SCHEDULES).where(_s.id == id))


def wake(db: Connection, id: str) -> None:
    db.execute(update(SCHEDULES).where(_s.id == id).values(wake_time=0))


def due(db: Connection, now: datetime) -> list[str]:
    query = select(_s.id).where(_s.wake_time <= to_micros(now)).order_by(_s.wake_time)
    return list(db.scalars(query))


def next_wake_time(db: Connection, after: datetime) -> datetime | None:
    micros = db.scalar(select(func.min(_s.wake_time)).where(_s.wake_time > to_micros(after)))
    return None if micros is None else from_micros(micros)
