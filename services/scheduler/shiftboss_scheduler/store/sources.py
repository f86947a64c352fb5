"""The sources, each with its options' secrets."""

from typing import Any

from sqlalchemy import Connection, Select, Table, delete, insert, select, update
from sqlmodel import Field

from shiftboss.scheduler.v1.source_pb2 import Source
from shiftboss_common.errors import NotFound
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.store.tables import Base
from shiftboss_scheduler.store.tasks import ID


class SourceRow(Base, table=True):
    __tablename__ = "sources"
    __table_args__: Any = ({"sqlite_autoincrement": True},)

    id: int = Field(primary_key=True)
    repository: str
    record: bytes


SOURCES: Table = Base.metadata.tables["sources"]
_s = SOURCES.c
_ALL = select(_s.id, _s.record).order_by(_s.id)


def repository_key(url: str) -> str:
    """Forges ignore the case of a repository's name."""
    return url.lower()


def add(db: Connection, source: Source) -> str:
    row = {"repository": repository_key(source.repository_url)}
    return str(db.execute(insert(SOURCES), row | {"record": source.SerializeToString()}).lastrowid)


def get(db: Connection, id: str) -> Source:
    if not (found := _read(db, _ALL.where(_s.id == int(id))) if ID.fullmatch(id) else []):
        raise NotFound(
            f'There is no source "{one_line(id, 70)}"; `shiftboss source list` has the ids.',
            reason="SOURCE_UNKNOWN",
        )
    return found[0]


def all_sources(db: Connection) -> list[Source]:
    return _read(db, _ALL)


def of_repository(db: Connection, repository: str) -> list[Source]:
    return _read(db, _ALL.where(_s.repository == repository))


def repositories(db: Connection) -> set[str]:
    return set(db.scalars(select(_s.repository)))


def save(db: Connection, source: Source) -> None:
    this = update(SOURCES).where(_s.id == int(source.id))
    db.execute(this.values(record=source.SerializeToString()))


def remove(db: Connection, id: str) -> None:
    db.execute(delete(SOURCES).where(_s.id == int(get(db, id).id)))


def _read(db: Connection, query: Select[Any, Any]) -> list[Source]:
    found = []
    for id, record in db.execute(query):
        found.append(source := Source.FromString(record))
        source.id = str(id)
    return found
