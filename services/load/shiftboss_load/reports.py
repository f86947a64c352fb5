"""Answers clients' queries: the latest readings, their changes, the history and alerts."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from google.protobuf.message import Message
from sqlalchemy import Connection

from shiftboss.load.v1.load_pb2 import (
    ListAlertsResponse,
    ListReadingHistoryResponse,
    ListReadingsResponse,
    Reading,
    WatchReadingsResponse,
)
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import InvalidArgument, NotFound, OutOfRange
from shiftboss_common.loops import Pace
from shiftboss_common.rpc.requests import read_page_token, write_page_token
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_common.text.units import MIB
from shiftboss_common.times import to_micros
from shiftboss_load import store
from shiftboss_load.gate import with_gate_at
from shiftboss_load.limits import MAX_NAME_CHARACTERS
from shiftboss_load.machine import Machine
from shiftboss_load.settings import LoadSettings

T = TypeVar("T")

_PAGE_BYTES = 2 * MIB
_WATCH_BATCH = 500
_FAR_MICROS = 1 << 62


class Reports:
    def __init__(self, database: Database, settings: LoadSettings, clock: Clock) -> None:
        self._database = database
        self._settings = settings
        self._clock = clock

    async def latest(self, size: int, token: str) -> ListReadingsResponse:
        # Later pages repeat the first one's revision, so a watch from any of them misses nothing.
        position = read_page_token(token, (str, int), "readings")

        def work(db: Connection) -> ListReadingsResponse:
            after, revision = position or ("", store.newest_revision(db))
            readings = map(self._as_of_now, store.machines_by_name(db, after))
            page, more = _fill_page(readings, size, lambda reading: reading)
            following = write_page_token((page[-1].machine, revision), "readings") if more else ""
            return ListReadingsResponse(readings=page, next_page_token=following, revision=revision)

        return await self._database.read(work)

    async def history(
        self, machine: str, start: datetime | None, end: datetime | None, size: int, token: str
    ) -> ListReadingHistoryResponse:
        if not machine:
            raise InvalidArgument("machine is missing; `shiftboss load` lists the machines.")
        if start and end and end < start:
            raise InvalidArgument("end_time is before start_time; swap them, or leave one out.")
        scope = (machine, start, end)
        beginning = (to_micros(start) if start else -_FAR_MICROS, 0)
        after = read_page_token(token, (int, int), scope) or beginning

        def work(db: Connection) -> ListReadingHistoryResponse:
            if not store.get_machine(db, machine):
                raise _unknown(machine, [each.name for each in store.machines_by_name(db)])
            found = store.past_readings(db, machine, after, to_micros(end) if end else _FAR_MICROS)
            page, more = _fill_page(found, size, lambda entry: entry[1])
            return ListReadingHistoryResponse(
                readings=[reading for _, reading in page],
                next_page_token=write_page_token(page[-1][0], scope) if more else "",
            )

        return await self._database.read(work)

    async def alerts(self, size: int, token: str) -> ListAlertsResponse:
        (before_id,) = read_page_token(token, (int,), "alerts") or (None,)

        def work(db: Connection) -> ListAlertsResponse:
            found = store.alerts_newest_first(db, before_id)
            page, more = _fill_page(found, size, lambda alert: alert)
            following = write_page_token((int(page[-1].id),), "alerts") if more else ""
            return ListAlertsResponse(alerts=page, next_page_token=following)

        return await self._database.read(work)

    async def watch(self, after_revision: int | None) -> AsyncIterator[WatchReadingsResponse]:
        """Yield every change in order, from the store, so that no watcher slows a write."""
        answered, pace = after_revision is None, Pace()
        if after_revision is None:
            snapshot = await self._database.read(lambda db: list(self._snapshot(db)))
            for message in snapshot:
                yield message
            after_revision = snapshot[-1].revision
        while True:
            changed = self._database.changed.next()
            batch, more = await self._changes_after(after_revision)
            if batch.revision > after_revision or not answered:
                answered, after_revision = True, batch.revision
                yield batch
            if not more:
                await changed.wait()
                await pace.keep()

    def _snapshot(self, db: Connection) -> Iterator[WatchReadingsResponse]:
        """Yield each machine's latest reading, in as many messages as needed.

        They are in revision order, so a client that is disconnected between two messages can resume
        from its last revision as usual.
        """
        left = [(at, self._as_of_now(machine)) for at, machine in store.machines_by_revision(db)]
        more = True
        while more:
            page, more = _fill_page(left, _WATCH_BATCH, lambda entry: entry[1])
            del left[: len(page)]
            yield WatchReadingsResponse(
                readings=[reading for _, reading in page],
                revision=page[-1][0] if more else store.newest_revision(db),
            )

    async def _changes_after(self, revision: int) -> tuple[WatchReadingsResponse, bool]:
        def work(db: Connection) -> tuple[WatchReadingsResponse, bool]:
            changes, more = _fill_page(store.changes_after(db, revision), _WATCH_BATCH, lambda c: c)
            if changes and changes[0].revision != revision + 1:
                raise _out_of_range(revision, "is no longer kept", "REVISION_TOO_OLD")
            if not changes and revision != store.newest_revision(db):
                raise _out_of_range(revision, "is not from this server", "REVISION_UNKNOWN")
            batch = WatchReadingsResponse(revision=revision)
            for change in changes:
                batch.MergeFrom(change)
            return batch, more

        if revision < 0:
            raise InvalidArgument("after_revision cannot be negative; leave it out to start anew.")
        return await self._database.read(work)

    def _as_of_now(self, machine: Machine) -> Reading:
        return with_gate_at(self._clock.now(), machine, self._settings).reading


def _fill_page(
    entries: Iterable[T], size: int, message_of: Callable[[T], Message]
) -> tuple[list[T], bool]:
    """Return the first entries that fit in one reply, and whether any are left over."""
    page: list[T] = []
    used = 0
    for entry in entries:
        used += message_of(entry).ByteSize()
        if len(page) == size or (page and used > _PAGE_BYTES):
            return page, True
        page.append(entry)
    return page, False


def _unknown(machine: str, known: list[str]) -> NotFound:
    way_out = suggestion(machine, known) if known else "no machine has sent one yet."
    return NotFound(
        f'There are no readings of "{one_line(machine, MAX_NAME_CHARACTERS)}"; {way_out}',
        reason="MACHINE_NOT_FOUND",
    )


def _out_of_range(revision: int, fault: str, reason: str) -> OutOfRange:
    return OutOfRange(
        f"Revision {revision} {fault}; watch again without after_revision.", reason=reason
    )
