"""Keeps load.db small by downsampling older readings and deleting the oldest."""

import functools
from datetime import datetime, timedelta

from sqlalchemy import Connection, func, select

from shiftboss_common.clock import Clock, sleep
from shiftboss_common.db.storage import Database
from shiftboss_common.times import to_micros
from shiftboss_load.settings import LoadSettings
from shiftboss_load.tables import alerts, changes, history, machines

_EVERY_SECONDS = 600
_KEEP_CHANGES = timedelta(minutes=10)
# Past each age, one reading is kept in every so many seconds.
_SPACING = ((timedelta(hours=1), 60), (timedelta(days=1), 600))


async def keep_thinning(database: Database, settings: LoadSettings, clock: Clock) -> None:
    while True:
        await thin(database, settings, clock.now())
        await sleep(clock, _EVERY_SECONDS)


async def thin(database: Database, settings: LoadSettings, now: datetime) -> None:
    names = await database.read(lambda db: db.execute(select(machines.c.name)).scalars().all())
    # One transaction for each machine, so that new readings can be written in between.
    for name in names:
        await database.write(functools.partial(_thin_machine, name, settings, now))
    await database.write(functools.partial(_drop_old_changes, now))


def _thin_machine(name: str, settings: LoadSettings, now: datetime, db: Connection) -> None:
    its_readings, its_alerts = history.c.machine == name, alerts.c.machine == name
    long_ago = now - max(settings.keep_history, settings.stale_after, settings.settle)
    forget = machines.delete().where(
        machines.c.name == name, machines.c.heard_time < to_micros(long_ago)
    )
    if db.execute(forget).rowcount:
        db.execute(history.delete().where(its_readings))
        db.execute(alerts.delete().where(its_alerts))
        return

    oldest = to_micros(now - settings.keep_history)
    db.execute(history.delete().where(its_readings, history.c.create_time < oldest))
    db.execute(alerts.delete().where(its_alerts, alerts.c.end_time < oldest))
    for age, seconds in _SPACING:
        # Keep the worst reading of each interval, so that a short red spell still shows days later.
        rank = func.row_number().over(
            partition_by=history.c.create_time // (seconds * 1_000_000),
            order_by=(history.c.level.desc(), history.c.id),
        )
        ranked = (
            select(history.c.id, rank.label("rank"))
            .where(its_readings, history.c.create_time < to_micros(now - age))
            .subquery()
        )
        db.execute(
            history.delete().where(history.c.id.in_(select(ranked.c.id).where(ranked.c.rank > 1)))
        )


def _drop_old_changes(now: datetime, db: Connection) -> None:
    # Delete by revision, so that a clock that was set back leaves no gap. Keep the last old change,
    # since the next revision is counted from the highest in the table.
    last_old = select(func.max(changes.c.revision)).where(
        changes.c.create_time < to_micros(now - _KEEP_CHANGES)
    )
    db.execute(changes.delete().where(changes.c.revision < last_old.scalar_subquery()))
