"""A desktop's stored record, and its conversion to the API's message."""

import enum
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.times import to_micros, to_timestamp
from shiftboss_desktops.providers.contract import Screen, Spec


class State(enum.IntEnum):
    PENDING = pb.DESKTOP_STATE_PENDING
    CREATING = pb.DESKTOP_STATE_CREATING
    QUEUED = pb.DESKTOP_STATE_QUEUED
    STARTING = pb.DESKTOP_STATE_STARTING
    RUNNING = pb.DESKTOP_STATE_RUNNING
    STOPPING = pb.DESKTOP_STATE_STOPPING
    STOPPED = pb.DESKTOP_STATE_STOPPED
    FAILED = pb.DESKTOP_STATE_FAILED
    DELETING = pb.DESKTOP_STATE_DELETING


# The states between a start request and running. A desktop keeps its queue position through them.
STARTUP_STATES = (State.PENDING, State.CREATING, State.QUEUED, State.STARTING)


class Made(enum.IntEnum):
    """How far the provider has created a desktop. Only a complete one can be reported missing."""

    NO = 0
    PARTLY = 1
    YES = 2


@dataclass(frozen=True)
class Record:
    id: str
    name: str
    machine: str
    provider: str
    password: str
    created_at: datetime
    width: int
    height: int
    autostart: bool = False
    packages: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    task: str = ""
    sandboxed: bool = False

    state: State = State.PENDING
    message: str = ""
    problem: str = ""  # The provider's problem. While set, it is shown instead of `message`.
    made: Made = Made.NO
    screen: Screen | None = None
    skills_directory: str = ""
    queued_at: datetime | None = None
    started_at: datetime | None = None
    stopped_in_boot: str = ""  # The id of the boot during which the user stopped the desktop.
    setbacks: int = 0  # Recent unexpected stops or failed deletions, which set the retry delay.
    retry_at: datetime | None = None

    @property
    def spec(self) -> Spec:
        return Spec(self.id, self.width, self.height, self.password, self.packages, self.sandboxed)

    def with_state(self, state: State, message: str = "", **changes: Any) -> Self:
        """Return a copy in another state, with the fields of the previous state cleared."""
        left: dict[str, Any] = {"screen": None, "retry_at": None}
        if state not in STARTUP_STATES:
            left["queued_at"] = None
        return replace(self, state=state, message=message, **left | changes)


def queue_key(queued_at: datetime | None, id: str) -> tuple[bool, int, int]:
    """Return the queue's sort key: oldest first, and desktops with no queue time last."""
    return queued_at is None, to_micros(queued_at) if queued_at else 0, int(id)


def to_proto(record: Record, position: int = 0) -> pb.Desktop:
    """Return the API's message for a record, without the password."""
    queued_at = record.queued_at if record.state == State.QUEUED else None
    failed = record.state == State.FAILED
    desktop = pb.Desktop(
        id=record.id,
        name=record.name,
        screen_width=record.width,
        screen_height=record.height,
        autostart=record.autostart,
        enabled_packages=record.packages,
        enabled_skills=record.skills,
        task=record.task,
        sandboxed=record.sandboxed,
        state=pb.DesktopState.ValueType(record.state),
        state_message=record.message if failed else record.problem or record.message,
        machine=record.machine,
        provider=record.provider,
        queue_time=to_timestamp(queued_at) if queued_at else None,
        queue_position=position,
        skills_directory=record.skills_directory,
        create_time=to_timestamp(record.created_at),
        start_time=to_timestamp(record.started_at) if record.started_at else None,
    )
    if screen := record.screen:
        desktop.vnc_port = screen.vnc_port
        desktop.display, desktop.xauthority = screen.display, screen.xauthority
    return with_etag(desktop)
