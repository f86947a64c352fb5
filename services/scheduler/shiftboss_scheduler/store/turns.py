"""The turns of tasks that have a worktree, and their rewinds."""

from sqlalchemy import Connection, Table, delete, insert, select
from sqlmodel import Field

from shiftboss.internal.runner.v1.rewinds_pb2 import TurnRecord
from shiftboss_scheduler.store.tables import Base


class TurnRow(Base, table=True):
    __tablename__ = "turns"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    number: int = Field(primary_key=True)
    record: bytes


TURNS: Table = Base.metadata.tables["turns"]
_t = TURNS.c


def of_task(db: Connection, task_id: str) -> list[TurnRecord]:
    """Return a task's turns, oldest first. So turn N is at index N - 1."""
    query = select(_t.record).where(_t.task_id == int(task_id)).order_by(_t.number)
    return [TurnRecord.FromString(record) for record in db.scalars(query)]


def latest(db: Connection, task_id: str) -> TurnRecord | None:
    query = select(_t.record).where(_t.task_id == int(task_id)).order_by(_t.number.desc())
    record = db.scalar(query.limit(1))
    return None if record is None else TurnRecord.FromString(record)


def save(db: Connection, task_id: str, record: TurnRecord) -> None:
    row = {"task_id": int(task_id), "number": record.turn.number}
    db.execute(
        insert(TURNS).prefix_with("OR REPLACE"), row | {"record": record.SerializeToString()}
    )


def remove(db: Connection, task_id: str, number: int) -> None:
    db.execute(delete(TURNS).where(_t.task_id == int(task_id), _t.number == number))
