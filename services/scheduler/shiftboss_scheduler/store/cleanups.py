"""Pending clean-ups: the places that may still hold data of a deleted task."""

import enum
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, insert, select, update

from shiftboss_scheduler.store.tables import CLEANUPS

_c = CLEANUPS.c
_PENDING = select(_c.task_id, _c.place, _c.name, _c.errand).where(_c.kept.is_(None))


class Place(enum.StrEnum):
    DATABASE = "database"
    DEPOT = "depot"
    MACHINE = "machine"


@dataclass(frozen=True)
class Cleanup:
    task_id: int
    place: Place
    # A depot's key, or a machine's name. "" is the server's own machine, which can be renamed.
    name: str = ""
    op: bytes = field(default=b"", compare=False)


def add(db: Connection, cleanups: Sequence[Cleanup]) -> None:
    db.execute(insert(CLEANUPS), [{**vars(one), "errand": one.op} for one in cleanups])


def pending(db: Connection, task_id: int | None = None) -> list[Cleanup]:
    query = _PENDING if task_id is None else _PENDING.where(_c.task_id == task_id)
    return [Cleanup(id, Place(place), name, op) for id, place, name, op in db.execute(query)]


def op_for(db: Connection, task_id: int, machine: str) -> bytes:
    this = _c.task_id == task_id, _c.place == Place.MACHINE, _c.name == machine
    return bytes(db.execute(select(_c.errand).where(*this)).scalar_one())


def finish(db: Connection, cleanup: Cleanup, kept: Sequence[str] = ()) -> None:
    this = _c.task_id == cleanup.task_id, _c.place == cleanup.place, _c.name == cleanup.name
    if kept:
        db.execute(update(CLEANUPS).where(*this).values(errand=b"", kept=json.dumps(list(kept))))
    else:
        db.execute(delete(CLEANUPS).where(*this))


def kept(db: Connection, task_id: int) -> list[str]:
    lists = db.scalars(select(_c.kept).where(_c.task_id == task_id, _c.kept.is_not(None)))
    return [sentence for listed in lists for sentence in json.loads(listed)]
