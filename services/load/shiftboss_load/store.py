"""Reads and writes load.db. Each function runs inside its caller's transaction."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, RowMapping, Select, bindparam, func, select, tuple_

from shiftboss.load.v1.load_pb2 import Alert, Reading, WatchReadingsResponse
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros, to_timestamp
from shiftboss_load.machine import LastRed, Machine
from shiftboss_load.tables import alerts, changes, history, machines

_MICROSECOND = timedelta(microseconds=1)

_GET_MACHINE = Prepared(select(machines).where(machines.c.name == bindparam("name")))
_PUT_MACHINE = Prepared(machines.insert().prefix_with("OR REPLACE"))
_ADD_HISTORY = Prepared(history.insert())
_ADD_CHANGE = Prepared(changes.insert())
_NEWEST_REVISION = select(func.coalesce(func.max(changes.c.revision), 0))
_CHANGES_AFTER = (
    select(changes).where(changes.c.revision > bindparam("revision")).order_by(changes.c.revision)
)
_OPEN_ALERT = select(alerts).where(
    alerts.c.machine == bindparam("machine"), alerts.c.end_time.is_(None)
)


def get_machine(db: Connection, name: str) -> Machine | None:
    row = _GET_MACHINE.row(db, {"name": name})
    return _machine(dict(zip(machines.c.keys(), row, strict=True))) if row else None


def machines_by_name(db: Connection, after: str = "") -> Iterator[Machine]:
    query = select(machines).where(machines.c.name > after).order_by(machines.c.name)
    return map(_machine, _rows(db, query))


def machines_by_revision(db: Connection) -> list[tuple[int, Machine]]:
    query = select(machines).order_by(machines.c.revision)
    return [(row["revision"], _machine(row)) for row in _rows(db, query)]


def publish(
    db: Connection, machine: Machine, now: datetime, changed_alerts: Sequence[Alert] = ()
) -> None:
    """Save a machine, and add the change that is sent to watchers."""
    change = WatchReadingsResponse(readings=[machine.reading], alerts=changed_alerts)
    row = {"revision": None, "create_time": to_micros(now), "change": change.SerializeToString()}
    added = _ADD_CHANGE(db, row)
    red = machine.last_red
    _PUT_MACHINE(
        db,
        {
            "name": machine.name,
            "revision": added.lastrowid,
            "heard_time": to_micros(machine.reported_at),
            "reading": machine.reading.SerializeToString(),
            "load_level": machine.load_level,
            "last_red_time": to_micros(red.time) if red else None,
            "last_red_cause": red.cause if red else "",
            "red_micros": machine.red_for // _MICROSECOND,
        },
    )


def newest_revision(db: Connection) -> int:
    return int(db.execute(_NEWEST_REVISION).scalar_one())


def changes_after(db: Connection, revision: int) -> Iterator[WatchReadingsResponse]:
    for row in _rows(db, _CHANGES_AFTER, revision=revision):
        change = WatchReadingsResponse.FromString(row["change"])
        change.revision = row["revision"]
        yield change


def add_to_history(db: Connection, machine: Machine) -> None:
    _ADD_HISTORY(
        db,
        {
            "id": None,
            "machine": machine.name,
            "create_time": to_micros(machine.reported_at),
            "level": machine.reading.level,
            "reading": machine.reading.SerializeToString(),
        },
    )


def past_readings(
    db: Connection, machine: str, after: Sequence[int], end_micros: int
) -> Iterator[tuple[tuple[int, int], Reading]]:
    """Yield (position, reading) for the readings after a position, which is (time, id)."""
    query = (
        select(history)
        .where(
            history.c.machine == machine,
            tuple_(history.c.create_time, history.c.id) > tuple(after),
            history.c.create_time < end_micros,
        )
        .order_by(history.c.create_time, history.c.id)
    )
    for row in _rows(db, query):
        yield (row["create_time"], row["id"]), Reading.FromString(row["reading"])


def open_alert(db: Connection, machine: str) -> Alert | None:
    row = db.execute(_OPEN_ALERT, {"machine": machine}).mappings().first()
    return _alert(row) if row else None


def raise_alert(db: Connection, machine: str, text: str, now: datetime) -> Alert:
    insert = alerts.insert().values(machine=machine, text=text, create_time=to_micros(now))
    return _alert(db.execute(insert.returning(alerts)).mappings().one())


def end_alert(db: Connection, alert: Alert, now: datetime) -> Alert:
    update = alerts.update().where(alerts.c.id == int(alert.id)).values(end_time=to_micros(now))
    return _alert(db.execute(update.returning(alerts)).mappings().one())


def alerts_newest_first(db: Connection, before_id: int | None) -> Iterator[Alert]:
    query = select(alerts).order_by(alerts.c.id.desc())
    if before_id is not None:
        query = query.where(alerts.c.id < before_id)
    return map(_alert, _rows(db, query))


def _rows(db: Connection, query: Select[Any], **values: object) -> Iterator[RowMapping]:
    """Fetch rows lazily, so that no more are read once a page is full."""
    with db.execute(query, values) as result:
        yield from result.mappings()


def _machine(row: Mapping[Any, Any]) -> Machine:
    red_time = row["last_red_time"]
    return Machine(
        reading=Reading.FromString(row["reading"]),
        load_level=row["load_level"],
        last_red=None
        if red_time is None
        else LastRed(from_micros(red_time), row["last_red_cause"]),
        red_for=row["red_micros"] * _MICROSECOND,
    )


def _alert(row: RowMapping) -> Alert:
    return Alert(
        id=str(row["id"]),
        machine=row["machine"],
        text=row["text"],
        create_time=to_timestamp(from_micros(row["create_time"])),
        end_time=None if row["end_time"] is None else to_timestamp(from_micros(row["end_time"])),
    )
