"""The idempotency keys of the latest changes."""

from sqlalchemy import Connection, bindparam, delete, insert, select
from sqlmodel import Field

from shiftboss_scheduler.store.tables import Base

# As many as the queue holds, so that a `cancel --all` does not push out another caller's key before
# that caller has retried.
_KEPT = 100_000


class AppliedChangeRow(Base, table=True):
    __tablename__ = "applied_changes"

    seq: int = Field(primary_key=True)
    key: str = Field(unique=True)


_TABLE = Base.metadata.tables["applied_changes"]
_FIND = select(_TABLE.c.seq).where(_TABLE.c.key == bindparam("key"))
_ADD = insert(_TABLE)
_PRUNE = delete(_TABLE).where(_TABLE.c.seq <= bindparam("last"))


def has(db: Connection, key: str) -> bool:
    return db.execute(_FIND, {"key": key}).first() is not None


def add(db: Connection, key: str) -> None:
    db.execute(_PRUNE, {"last": db.execute(_ADD, {"key": key}).lastrowid - _KEPT})
