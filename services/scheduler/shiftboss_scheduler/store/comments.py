"""The unsent comments on a task's diff, and how far the diff has been read."""

from typing import Any

from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update
from sqlmodel import Field

from shiftboss.scheduler.v1.comments_pb2 import Comment, Seen
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import Base


class CommentRow(Base, table=True):
    __tablename__ = "comments"
    __table_args__: Any = ({"sqlite_autoincrement": True},)

    id: int = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id", index=True)
    record: bytes


class SeenRow(Base, table=True):
    __tablename__ = "seen"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    record: bytes


COMMENTS: Table = Base.metadata.tables["comments"]
SEEN: Table = Base.metadata.tables["seen"]
_c = COMMENTS.c
_OF_TASK = Prepared(select(_c.id, _c.record).where(_c.task_id == bindparam("id")))


def add(db: Connection, task_id: str, comment: Comment) -> str:
    row = {"task_id": int(task_id), "record": comment.SerializeToString()}
    return str(db.execute(insert(COMMENTS), row).lastrowid)


def of_task(db: Connection, task_id: str) -> list[Comment]:
    """Return a task's comments, in the order of `position`."""
    found = []
    for id, record in _OF_TASK(db, {"id": int(task_id)}).fetchall():
        found.append(comment := Comment.FromString(record))
        comment.id = str(id)
    return sorted(found, key=position)


def position(comment: Comment) -> tuple[str, int, int]:
    return comment.path, comment.line, int(comment.id)


def rewrite(db: Connection, comment: Comment) -> None:
    this = update(COMMENTS).where(_c.id == int(comment.id))
    db.execute(this.values(record=comment.SerializeToString()))


def remove(db: Connection, *comments: Comment) -> None:
    db.execute(delete(COMMENTS).where(_c.id.in_([int(comment.id) for comment in comments])))


def seen(db: Connection, task_id: str) -> Seen:
    record = db.scalar(select(SEEN.c.record).where(SEEN.c.task_id == int(task_id)))
    return Seen.FromString(record or b"")


def save_seen(db: Connection, task_id: str, seen: Seen) -> None:
    row = {"task_id": int(task_id), "record": seen.SerializeToString()}
    db.execute(insert(SEEN).prefix_with("OR REPLACE"), row)
