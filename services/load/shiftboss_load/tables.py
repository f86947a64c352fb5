"""The tables of load.db. Times are microseconds, and messages are serialized protobuf."""

from sqlalchemy import Index
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel


class Base(SQLModel, registry=registry()):
    pass


class MachineRow(Base, table=True):
    __tablename__ = "machines"

    name: str = Field(primary_key=True)
    revision: int  # The revision of this machine's latest change.
    heard_time: int
    reading: bytes
    load_level: int
    last_red_time: int | None
    last_red_cause: str
    red_micros: int


class HistoryRow(Base, table=True):
    __tablename__ = "history"
    __table_args__ = (Index("history_by_time", "machine", "create_time"),)

    id: int = Field(primary_key=True)
    machine: str
    create_time: int
    level: int
    reading: bytes


class AlertRow(Base, table=True):
    __tablename__ = "alerts"
    # AUTOINCREMENT, so that ids are not reused even after every alert has been deleted.
    __table_args__ = (
        Index("alerts_by_end", "machine", "end_time"),
        {"sqlite_autoincrement": True},
    )

    id: int = Field(primary_key=True)
    machine: str
    text: str
    create_time: int
    end_time: int | None


class ChangeRow(Base, table=True):
    """What watchers are sent. The revisions that are kept have no holes."""

    __tablename__ = "changes"

    revision: int = Field(primary_key=True)
    create_time: int
    change: bytes


machines = Base.metadata.tables["machines"]
history = Base.metadata.tables["history"]
alerts = Base.metadata.tables["alerts"]
changes = Base.metadata.tables["changes"]
