"""Every pause of every task. A task's current pause is also in the task's own record."""

from sqlalchemy import Connection, insert, select, update

from shiftboss.scheduler.v1.pause_pb2 import Pause
from shiftboss_scheduler.store.tables import PAUSES


def save(db: Connection, pause: Pause) -> None:
    """Store a pause, and give a new one its id."""
    if not pause.id:
        added = db.execute(insert(PAUSES), {"task_id": int(pause.task), "record": b""})
        pause.id = str(added.lastrowid)
    db.execute(
        update(PAUSES).where(PAUSES.c.id == int(pause.id)), {"record": pause.SerializeToString()}
    )


def page(db: Connection, task_id: str, *, past: int, size: int) -> list[Pause]:
    query = select(PAUSES.c.record).where(PAUSES.c.task_id == int(task_id), PAUSES.c.id > past)
    return [Pause.FromString(r) for r in db.scalars(query.order_by(PAUSES.c.id).limit(size))]
