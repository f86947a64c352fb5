"""The tables of desktops.db. Times are microseconds."""

from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel


class Base(SQLModel, registry=registry()):
    pass


class DesktopRow(Base, table=True):
    __tablename__ = "desktops"
    # Providers name their resources after the id, so an id is never reused.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: int = Field(primary_key=True)
    request_id: str | None = Field(unique=True)
    name: str = Field(unique=True)
    machine: str
    provider: str
    password: str
    create_time: int
    width: int
    height: int
    autostart: bool
    packages: str  # Space-separated names, as in `skills`.
    skills: str
    task: str
    sandboxed: bool

    state: int
    message: str
    problem: str
    made: int
    vnc_port: int
    display: str
    xauthority: str
    skills_directory: str
    queue_time: int | None
    start_time: int | None
    stopped_in_boot: str
    setbacks: int
    retry_time: int | None


class EventRow(Base, table=True):
    """An event for watchers. The stored revisions have no gaps."""

    __tablename__ = "events"

    revision: int = Field(primary_key=True)
    event: bytes


class LimitRow(Base, table=True):
    """A limit that was set while running. It overrides the one in config.toml."""

    __tablename__ = "limits"

    name: str = Field(primary_key=True)
    value: int


DESKTOPS = Base.metadata.tables["desktops"]
EVENTS = Base.metadata.tables["events"]
LIMITS = Base.metadata.tables["limits"]
