"""Reads and writes desktops.db. Each function runs inside its caller's transaction."""

import re
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, func, select

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_common.errors import NotFound
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import from_micros, to_micros
from shiftboss_desktops.providers.contract import Screen
from shiftboss_desktops.records import Made, Record, State, queue_key, to_proto
from shiftboss_desktops.store import events
from shiftboss_desktops.store.tables import DESKTOPS, LIMITS

_c = DESKTOPS.c
_ID = re.compile(r"[1-9][0-9]{0,17}")
_MAX_RUNNING = "max_running"
_PLAIN_COLUMNS = (
    *("name", "machine", "provider", "password", "width", "height", "autostart", "task"),
    *("message", "problem", "skills_directory", "stopped_in_boot", "setbacks", "sandboxed"),
)
_TIMES = {"queued_at": "queue_time", "started_at": "start_time", "retry_at": "retry_time"}


def all_records(db: Connection, after_id: int = 0) -> list[Record]:
    return _where(db, _c.id > after_id)


def find(db: Connection, id_or_name: str) -> Record | None:
    by_id = _ID.fullmatch(id_or_name)
    return next(
        iter(_where(db, _c.id == int(id_or_name) if by_id else _c.name == id_or_name)), None
    )


def get(db: Connection, id_or_name: str) -> Record:
    if record := find(db, id_or_name):
        return record
    raise NotFound(
        f'There is no desktop "{one_line(id_or_name, 70)}"; `shiftboss desktop ls` lists them.',
        reason="DESKTOP_NOT_FOUND",
    )


def find_by_request_id(db: Connection, request_id: str) -> Record | None:
    return next(iter(_where(db, _c.request_id == request_id)), None)


def providers(db: Connection) -> list[str]:
    return list(db.scalars(select(_c.provider).distinct()))


def count(db: Connection) -> int:
    return db.scalar(select(func.count()).select_from(DESKTOPS)) or 0


def add(db: Connection, draft: Record, request_id: str | None) -> Record:
    """Insert a desktop, and return it with its id and, if it had no name, a generated one."""
    id = db.execute(DESKTOPS.insert(), _row(draft) | {"request_id": request_id}).lastrowid
    name, copies = draft.name or f"desktop-{id}", 1
    while not draft.name and find(db, name):
        copies += 1
        name = f"desktop-{id}-{copies}"
    record = replace(draft, id=str(id), name=name)
    save(db, None, record, record.created_at)
    return record


def save(db: Connection, before: Record | None, record: Record, now: datetime) -> None:
    """Write what changed, with an event if callers can see the change."""
    if record != before:
        db.execute(DESKTOPS.update().where(_c.id == int(record.id)), _row(record))
        if before is None or to_proto(record) != to_proto(before):
            events.add(db, to_proto_with_position(db, record), now)


def remove(db: Connection, record: Record, now: datetime) -> None:
    db.execute(DESKTOPS.delete().where(_c.id == int(record.id)))
    events.add(db, to_proto(record), now, deleted=True)


def to_proto_with_position(db: Connection, record: Record) -> Desktop:
    return to_proto(record, positions(db)[record.id] if record.state == State.QUEUED else 0)


def positions(db: Connection) -> dict[str, int]:
    rows = db.execute(select(_c.id, _c.queue_time).where(_c.state == State.QUEUED)).all()
    queue = sorted(rows, key=lambda row: queue_key(_time(row.queue_time), row.id))
    return {str(row.id): position for position, row in enumerate(queue, start=1)}


def next_queue_time(db: Connection, now: datetime) -> datetime:
    """Return a queue time later than every queued desktop's, even if the clock was set back."""
    times = filter(None, map(_time, db.scalars(select(_c.queue_time))))
    return max([now, *(time + timedelta(microseconds=1) for time in times)])


def max_running(db: Connection, default: int) -> int:
    value: int | None = db.scalar(select(LIMITS.c.value).where(LIMITS.c.name == _MAX_RUNNING))
    return default if value is None else value


def set_max_running(db: Connection, value: int | None) -> None:
    db.execute(LIMITS.delete().where(LIMITS.c.name == _MAX_RUNNING))
    if value is not None:
        db.execute(LIMITS.insert(), {"name": _MAX_RUNNING, "value": value})


def _where(db: Connection, condition: ColumnElement[bool]) -> list[Record]:
    rows = db.execute(select(DESKTOPS).where(condition).order_by(_c.id)).mappings()
    return [_record(row) for row in rows]


def _record(row: RowMapping) -> Record:
    fields = {name: row[name] for name in _PLAIN_COLUMNS}
    fields |= {name: _time(row[column]) for name, column in _TIMES.items()}
    screen = Screen(row["vnc_port"], row["display"], row["xauthority"])
    return Record(
        id=str(row["id"]),
        created_at=from_micros(row["create_time"]),
        packages=tuple(row["packages"].split()),
        skills=tuple(row["skills"].split()),
        state=State(row["state"]),
        made=Made(row["made"]),
        screen=screen if screen.vnc_port else None,
        **fields,
    )


def _row(record: Record) -> dict[str, Any]:
    screen = record.screen or Screen(0, "", "")
    times = {column: getattr(record, name) for name, column in _TIMES.items()}
    return {
        **{name: getattr(record, name) for name in _PLAIN_COLUMNS},
        **{column: time and to_micros(time) for column, time in times.items()},
        "create_time": to_micros(record.created_at),
        "packages": " ".join(record.packages),
        "skills": " ".join(record.skills),
        "state": int(record.state),
        "made": int(record.made),
        "vnc_port": screen.vnc_port,
        "display": screen.display,
        "xauthority": screen.xauthority,
    }


def _time(micros: Any) -> datetime | None:
    """Convert a time column, or return None if it is empty or invalid.

    SQLite lets a column hold any type, and one corrupt time must not block the whole queue.
    """
    try:
        return from_micros(micros)
    except (TypeError, OverflowError):
        return None
