"""The messages that wait for agents."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store import files
from shiftboss_scheduler.store.tables import MESSAGES

_m = MESSAGES.c
_QUEUE = Prepared(
    select(_m.id, _m.now).where(_m.task_id == bindparam("task_id")).order_by(_m.now.desc(), _m.id)
)


@dataclass(frozen=True)
class Entry:
    """A message without its text, which can be long."""

    id: int
    now: bool


def add(db: Connection, message: QueuedMessage) -> int:
    row = {"task_id": int(message.task), "now": message.now, "record": message.SerializeToString()}
    id: int = db.execute(insert(MESSAGES).returning(_m.id), row).scalar_one()
    if message.attached_files:
        files.use_in_message(db, message.task, id, message.attached_files)
    return id


def queue_of(db: Connection, task_id: str | int) -> list[Entry]:
    """Return a task's messages, the next one first."""
    return [Entry(id, bool(now)) for id, now in _QUEUE(db, {"task_id": int(task_id)})]


def get(db: Connection, id: int) -> QueuedMessage:
    message = QueuedMessage.FromString(db.scalars(select(_m.record).where(_m.id == id)).one())
    message.id = str(id)
    return message


def rewrite(db: Connection, message: QueuedMessage) -> None:
    this = update(MESSAGES).where(_m.id == int(message.id))
    db.execute(this.values(now=message.now, record=message.SerializeToString()))


def remove(db: Connection, id: int) -> None:
    files.release_unless_delivered(db, id)
    db.execute(delete(MESSAGES).where(_m.id == id))
