"""Attached files: their bytes, and their uses by tasks, messages and schedules.

A file is erased with its last use. One that never had a use expires.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, delete, insert, select, update
from sqlmodel import Field

from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile
from shiftboss_common.times import to_micros
from shiftboss_scheduler.store.tables import Base


class FileRow(Base, table=True):
    __tablename__ = "files"

    id: str = Field(primary_key=True)
    name: str
    size: int
    received: int
    expire_time: int | None = Field(index=True)  # Unset once it has a use.


class FilePieceRow(Base, table=True):
    __tablename__ = "file_pieces"

    file_id: str = Field(primary_key=True, foreign_key="files.id")
    start: int = Field(primary_key=True)
    content: bytes


class FileUseRow(Base, table=True):
    __tablename__ = "file_uses"

    id: int = Field(primary_key=True)
    file_id: str = Field(foreign_key="files.id", index=True)
    task_id: int | None = Field(foreign_key="tasks.id", index=True)
    message_id: int | None = Field(index=True)  # Unset for a task's prompt.
    delivered: bool  # Whether the agent has consumed that message.
    schedule_id: str | None = Field(index=True)


FILES: Table = Base.metadata.tables["files"]
PIECES: Table = Base.metadata.tables["file_pieces"]
USES: Table = Base.metadata.tables["file_uses"]
_f, _p, _u = FILES.c, PIECES.c, USES.c


def find(db: Connection, id: str) -> tuple[AttachedFile, int] | None:
    """Return a file, and how many of its bytes have arrived."""
    row = db.execute(select(FILES).where(_f.id == id)).first()
    return (AttachedFile(id=id, name=row.name, size_bytes=row.size), row.received) if row else None


def add(db: Connection, file: AttachedFile) -> None:
    row = {"id": file.id, "name": file.name, "size": file.size_bytes}
    db.execute(insert(FILES).values(**row, received=0, expire_time=0))


def append(db: Connection, id: str, start: int, content: bytes) -> None:
    db.execute(insert(PIECES).values(file_id=id, start=start, content=content))
    db.execute(update(FILES).where(_f.id == id).values(received=start + len(content)))


def keep_until(db: Connection, id: str, time: datetime) -> None:
    unused = _f.id == id, _f.expire_time.is_not(None)
    db.execute(update(FILES).where(*unused).values(expire_time=to_micros(time)))


def piece(db: Connection, id: str, start: int) -> bytes:
    return db.scalar(select(_p.content).where(_p.file_id == id, _p.start == start)) or b""


def of_task(db: Connection, task_id: str) -> list[AttachedFile]:
    """Return the files of a task's prompt and of all its messages."""
    return _used(db, _u.task_id == int(task_id))


def delivered_to(db: Connection, task_id: str, left_out: Sequence[int] = ()) -> list[AttachedFile]:
    """Return the files of the messages that a task's agent has consumed, except some messages."""
    return _used(db, (_u.task_id == int(task_id)) & _u.delivered & _u.message_id.not_in(left_out))


def use_in_prompt(db: Connection, task_id: str, files: Sequence[AttachedFile]) -> None:
    before = (_u.task_id == int(task_id)) & _u.message_id.is_(None)
    _replace_uses(db, before, files, task_id=int(task_id))


def use_in_message(db: Connection, task_id: str, id: int, files: Sequence[AttachedFile]) -> None:
    _replace_uses(db, _u.message_id == id, files, task_id=int(task_id), message_id=id)


def use_in_schedule(db: Connection, id: str, files: Sequence[AttachedFile]) -> None:
    _replace_uses(db, _u.schedule_id == id, files, schedule_id=id)


def mark_delivered(db: Connection, message_id: int) -> None:
    db.execute(update(USES).where(_u.message_id == message_id).values(delivered=True))


def release_unless_delivered(db: Connection, message_id: int) -> None:
    _replace_uses(db, (_u.message_id == message_id) & ~_u.delivered, [])


def release_task(db: Connection, task_id: str) -> None:
    _replace_uses(db, _u.task_id == int(task_id), [])


def remove_expired(db: Connection, now: datetime) -> None:
    _remove(db, db.scalars(select(_f.id).where(_f.expire_time <= to_micros(now))).all())


def _used(db: Connection, uses: ColumnElement[bool]) -> list[AttachedFile]:
    query = select(_f.id, _f.name, _f.size).join_from(USES, FILES).where(uses).order_by(_u.id)
    rows = dict.fromkeys(db.execute(query))
    return [AttachedFile(id=id, name=name, size_bytes=size) for id, name, size in rows]


def _replace_uses(
    db: Connection, old: ColumnElement[bool], files: Sequence[AttachedFile], **user: object
) -> None:
    released = set(db.scalars(delete(USES).where(old).returning(_u.file_id)))
    for file in files:
        db.execute(insert(USES), {"file_id": file.id, "delivered": False, **user})
        db.execute(update(FILES).where(_f.id == file.id).values(expire_time=None))
    _remove(db, [id for id in released if not db.scalar(select(_u.id).where(_u.file_id == id))])


def _remove(db: Connection, ids: Iterable[str]) -> None:
    for id in ids:
        db.execute(delete(PIECES).where(_p.file_id == id))
        db.execute(delete(FILES).where(_f.id == id))
