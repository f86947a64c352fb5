"""The log of what happened to desktops, which watchers read."""

from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial

from sqlalchemy import Connection, func, select

from shiftboss.desktops.v1.desktops_pb2 import Desktop, DesktopEvent, WatchDesktopsResponse
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import OutOfRange
from shiftboss_common.times import to_timestamp
from shiftboss_desktops.store.tables import EVENTS

KEPT = 10_000
# This many events fit in one gRPC message, even with the longest lists of packages and skills.
_BATCH = 100
_revision = EVENTS.c.revision


def add(db: Connection, desktop: Desktop, now: datetime, *, deleted: bool = False) -> None:
    event = DesktopEvent(desktop=desktop, deleted=deleted, create_time=to_timestamp(now))
    added = db.execute(EVENTS.insert(), {"event": event.SerializeToString()})
    db.execute(EVENTS.delete().where(_revision <= added.lastrowid - KEPT))


def newest_revision(db: Connection) -> int:
    return db.scalar(select(func.max(_revision))) or 0


async def watch(database: Database, after: int | None) -> AsyncIterator[WatchDesktopsResponse]:
    """Yield the events after a revision, or only new events if `after` is None.

    Each batch is read when the watcher is ready for it.
    """
    first = True
    while True:
        changed = database.changed.next()
        batch = await database.read(partial(_batch, after=after))
        if batch.events or first:
            yield batch
        after, first = batch.revision, False
        if len(batch.events) < _BATCH:
            await changed.wait()


def _batch(db: Connection, after: int | None) -> WatchDesktopsResponse:
    newest, earliest = newest_revision(db), (db.scalar(select(func.min(_revision))) or 1) - 1
    batch = WatchDesktopsResponse(revision=newest if after is None else after)
    if not earliest <= batch.revision <= newest:
        raise OutOfRange(
            f"Revision {after} is not among those kept ({earliest} to {newest});"
            " list the desktops again, and watch from the list's revision.",
            reason="REVISION_NOT_KEPT",
        )
    query = select(EVENTS).where(_revision > batch.revision).order_by(_revision).limit(_BATCH)
    for row in db.execute(query).all():
        batch.events.add(revision=row.revision).MergeFromString(row.event)
        batch.revision = row.revision
    return batch
