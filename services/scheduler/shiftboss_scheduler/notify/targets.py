"""How far each target has read the event log and the load alerts."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime

from sqlalchemy import Connection, delete, insert, select, update

from shiftboss.load.v1.load_pb2 import Alert
from shiftboss_common.times import to_micros
from shiftboss_scheduler.notify.tables import OUTBOX, TARGETS

_t = TARGETS.c


@dataclass
class Progress:
    revision: int
    # The failed log-ins already notified, each as its account, machine and agent.
    log_ins: list[list[str]] = field(default_factory=list)
    # Since the queue was last empty: whether anything ran, and how many tasks ended in each way.
    ran: bool = False
    ended: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class AlertMark:
    since: int
    id: int
    time: int

    def precedes(self, alert: Alert) -> bool:
        """Return whether an alert is newer than this mark, by either its id or its time.

        Ids start over in a new load.db, and a clock can be set back, so neither is enough alone.
        """
        time = alert.create_time.ToMicroseconds()
        return time >= self.since and (int(alert.id) > self.id or time > self.time)


def names(db: Connection) -> set[str]:
    return set(db.scalars(select(_t.name)))


def keep_only(db: Connection, wanted: Collection[str], start: Progress, now: datetime) -> None:
    """Delete the targets that are not `wanted`, and add the new ones with the progress `start`."""
    db.execute(delete(TARGETS).where(_t.name.not_in(wanted)))
    db.execute(delete(OUTBOX).where(OUTBOX.c.target.not_in(wanted)))
    row = {"create_time": to_micros(now), "progress": json.dumps(asdict(start))}
    for name in set(wanted) - names(db):
        db.execute(insert(TARGETS), {"name": name, "alert_id": 0, "alert_time": 0, **row})


def progress(db: Connection, name: str) -> Progress:
    stored = db.execute(select(_t.progress).where(_t.name == name)).scalar_one()
    return Progress(**json.loads(stored))


def save_progress(db: Connection, name: str, reached: Progress) -> None:
    db.execute(update(TARGETS).where(_t.name == name).values(progress=json.dumps(asdict(reached))))


def alert_mark(db: Connection, name: str) -> AlertMark:
    query = select(_t.create_time, _t.alert_id, _t.alert_time).where(_t.name == name)
    return AlertMark(*db.execute(query).one())


def save_alert_mark(db: Connection, name: str, alert: Alert) -> None:
    mark = {"alert_id": int(alert.id), "alert_time": alert.create_time.ToMicroseconds()}
    db.execute(update(TARGETS).where(_t.name == name).values(mark))
