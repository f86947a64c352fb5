"""What waits to be sent to each target."""

import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.notify.tables import OUTBOX
from shiftboss_scheduler.store import tasks

# Past this many of one event for one target, the rest are only counted.
MOST_WAITING = 500

_o = OUTBOX.c


@dataclass(frozen=True)
class Notice:
    """One thing that happened. `facts` are as the payload's `items` show them."""

    event: str
    time: datetime
    facts: dict[str, Any]
    occurrences: int = 1


@dataclass(frozen=True)
class Bundle:
    """Notices of one event, which go out as one notification."""

    id: str
    notices: list[Notice]
    failures: int


def add(db: Connection, target: str, notices: Iterable[Notice]) -> None:
    by_event: dict[str, tuple[int, int]] = {
        event: (count, last)
        for event, count, last in db.execute(
            select(_o.event, func.count(), func.max(_o.id))
            .where(_o.target == target, _o.notification_id.is_(None))
            .group_by(_o.event)
        )
    }
    overflow: dict[int, int] = {}
    for notice in notices:
        if tasks.was_deleted(db, notice.facts.get("taskId", "")):
            # The task may have been deleted since its event was read.
            continue
        count, last = by_event.get(notice.event, (0, 0))
        if count >= MOST_WAITING:
            overflow[last] = overflow.get(last, 0) + notice.occurrences
            continue
        row = {
            "target": target,
            "event": notice.event,
            "create_time": to_micros(notice.time),
            "facts": json.dumps(notice.facts),
            "occurrences": notice.occurrences,
            "failures": 0,
        }
        by_event[notice.event] = count + 1, db.execute(insert(OUTBOX), row).lastrowid
    for id, more in overflow.items():
        db.execute(update(OUTBOX).where(_o.id == id).values(occurrences=_o.occurrences + more))


def waiting_events(db: Connection, target: str) -> list[str]:
    """Return the events that have notices with no attempt yet, the longest-waiting first."""
    query = select(_o.event).where(_o.target == target, _o.notification_id.is_(None))
    return list(db.scalars(query.group_by(_o.event).order_by(func.min(_o.id))))


def seal(db: Connection, target: str, event: str) -> None:
    """Bundle all the waiting notices of an event. The bundle's id is stored before it is sent."""
    waiting = _o.target == target, _o.notification_id.is_(None), _o.event == event
    db.execute(update(OUTBOX).where(*waiting).values(notification_id=str(uuid.uuid4())))


def sealed(db: Connection, target: str) -> Bundle | None:
    """Return the bundle that is being delivered. A target has one at most."""
    query = select(OUTBOX).where(_o.target == target, _o.notification_id.is_not(None))
    rows = db.execute(query.order_by(_o.id)).all()
    notices = [
        Notice(row.event, from_micros(row.create_time), json.loads(row.facts), row.occurrences)
        for row in rows
    ]
    return Bundle(rows[0].notification_id, notices, rows[0].failures) if rows else None


def count_failure(db: Connection, target: str, id: str) -> None:
    bundled = _o.target == target, _o.notification_id == id
    db.execute(update(OUTBOX).where(*bundled).values(failures=_o.failures + 1))


def remove(db: Connection, target: str, id: str) -> None:
    db.execute(delete(OUTBOX).where(_o.target == target, _o.notification_id == id))


def forget_task(db: Connection, task_id: str) -> None:
    db.execute(delete(OUTBOX).where(func.json_extract(_o.facts, "$.taskId") == task_id))
