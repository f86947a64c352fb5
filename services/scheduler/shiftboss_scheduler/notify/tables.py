"""The tables of notifications."""

from typing import Any

from sqlalchemy import Index, Table
from sqlmodel import Field

from shiftboss_scheduler.store.tables import Base


class TargetRow(Base, table=True):
    """A target's progress. Its address is a secret, and stays in config.toml."""

    __tablename__ = "notification_targets"

    name: str = Field(primary_key=True)
    create_time: int
    progress: str  # A Progress, as JSON.
    # The last load alert that was taken.
    alert_id: int
    alert_time: int


class OutboxRow(Base, table=True):
    __tablename__ = "outbox"
    __table_args__: Any = (Index("outbox_by_target", "target", "notification_id", "event"),)

    id: int = Field(primary_key=True)
    target: str
    event: str
    create_time: int
    facts: str  # JSON.
    occurrences: int
    # Shared by the rows that go out together. Null until their first try.
    notification_id: str | None
    failures: int


TARGETS: Table = Base.metadata.tables["notification_targets"]
OUTBOX: Table = Base.metadata.tables["outbox"]
