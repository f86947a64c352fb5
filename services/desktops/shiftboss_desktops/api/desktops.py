"""The requests on desktops. A change only records the desired state; the reconciler acts on it."""

import asyncio
import secrets
import string
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Connection

from shiftboss.desktops.v1.desktops_pb2 import Desktop, DesktopSettings, ListDesktopsResponse
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
)
from shiftboss_common.rpc.etags import check_etag, with_etag
from shiftboss_common.rpc.requests import read_page_token, write_page_token
from shiftboss_desktops.api import validation
from shiftboss_desktops.lifecycle.skills import Skills
from shiftboss_desktops.reconciler import Host, Reconciler
from shiftboss_desktops.records import STARTUP_STATES, Made, Record, State, to_proto
from shiftboss_desktops.settings import MAX_DESKTOPS
from shiftboss_desktops.store import events, queries

T = TypeVar("T")

_PASSWORD_CHARACTERS = 8  # VNC ignores any further characters.
_PAGE_BYTES = 2 << 20
_EDITABLE: dict[str, tuple[str, Callable[[Desktop], Any]]] = {
    "screen_width": ("width", validation.width_of),
    "screen_height": ("height", validation.height_of),
    "enabled_packages": ("packages", validation.packages_of),
    "enabled_skills": ("skills", validation.skills_of),
    "autostart": ("autostart", lambda sent: sent.autostart),
}


class Desktops:
    """Serves requests on desktops. A method that returns one desktop includes its password."""

    def __init__(
        self, database: Database, reconciler: Reconciler, skills: Skills, host: Host, clock: Clock
    ) -> None:
        self._database = database
        self._reconciler = reconciler
        self._skills = skills
        self._host = host
        self._clock = clock

    async def apply_config(self) -> None:
        """Apply the configured machine name and provider to the stored desktops.

        A desktop that has been created keeps its provider, which holds its home folder.
        """
        host, now = self._host, self._clock.now()

        def work(db: Connection) -> None:
            for record in queries.all_records(db):
                provider = host.settings.provider if record.made == Made.NO else record.provider
                queries.save(
                    db, record, replace(record, machine=host.machine, provider=provider), now
                )

        await self._database.write(work)

    async def create(self, sent: Desktop, request_id: str | None) -> Desktop:
        alphabet = string.ascii_letters + string.digits
        draft = Record(
            id="",
            name=validation.name_of(sent),
            machine=self._host.machine,
            provider=self._host.settings.provider,
            password="".join(secrets.choice(alphabet) for _ in range(_PASSWORD_CHARACTERS)),
            created_at=self._clock.now(),
            task=sent.task,
            sandboxed=bool(sent.task) and sent.sandboxed,
            **await self._validated(sent, _EDITABLE),
        )

        def work(db: Connection) -> Desktop:
            if request_id and (first := queries.find_by_request_id(db, request_id)):
                return _with_password(db, first)
            if draft.name and queries.find(db, draft.name):
                raise AlreadyExists(
                    f'There is a desktop "{draft.name}" already; start it, or choose another name.'
                )
            if queries.count(db) >= MAX_DESKTOPS:
                raise ResourceExhausted(
                    f"There are {MAX_DESKTOPS:,} desktops, which is the limit; remove some with"
                    " `shiftboss desktop rm`."
                )
            queued = replace(draft, queued_at=queries.next_queue_time(db, draft.created_at))
            return _with_password(db, queries.add(db, queued, request_id))

        return await self._write_and_reconcile(work)

    async def get(self, id: str) -> Desktop:
        return await self._database.read(lambda db: _with_password(db, queries.get(db, id)))

    async def running(self, id: str) -> Desktop:
        desktop = await self.get(id)
        if (state := State(desktop.state)) != State.RUNNING:
            starting_up = state in STARTUP_STATES
            start = f"start it with `shiftboss desktop start {desktop.name}`"
            raise FailedPrecondition(
                f"Desktop {desktop.name} is {state.name.lower()}, so it has no"
                f" screen; {'wait until it runs' if starting_up else start}.",
                reason="DESKTOP_NOT_RUNNING",
            )
        return desktop

    async def page(self, size: int, token: str) -> ListDesktopsResponse:
        [after_id] = read_page_token(token, [int]) or [0]

        def work(db: Connection) -> ListDesktopsResponse:
            page, used = ListDesktopsResponse(revision=events.newest_revision(db)), 0
            positions = queries.positions(db)
            for record in queries.all_records(db, after_id):
                if len(page.desktops) == size or used > _PAGE_BYTES:
                    page.next_page_token = write_page_token([int(page.desktops[-1].id)])
                    break
                page.desktops.append(to_proto(record, positions.get(record.id, 0)))
                used += page.desktops[-1].ByteSize()
            return page

        return await self._database.read(work)

    async def update(self, sent: Desktop, names: Collection[str]) -> Desktop:
        values = await self._validated(sent, names)

        def edit(db: Connection, record: Record, now: datetime) -> Record:
            check_etag(sent.etag, to_proto(record), f"Desktop {record.name}")
            for name in ("name", "task", "sandboxed"):
                if name in names and getattr(sent, name) not in ("", False, getattr(record, name)):
                    raise InvalidArgument(f"A desktop's {name} cannot change; leave it out.")
            if record.task and values.get("autostart"):
                raise FailedPrecondition(
                    f"Desktop {record.name} starts and stops with task {record.task};"
                    " leave autostart off."
                )
            return replace(record, **values)

        return await self._change(sent.id, edit)

    async def start(self, id: str) -> Desktop:
        def queue(db: Connection, record: Record, now: datetime) -> Record:
            if record.state in (*STARTUP_STATES, State.RUNNING):
                return record
            fresh = replace(record, stopped_in_boot="", setbacks=0)
            queued_at = queries.next_queue_time(db, now)
            if record.made == Made.NO:
                return fresh.with_state(State.PENDING, queued_at=queued_at)
            return fresh.with_state(State.QUEUED, "it waits for its turn", queued_at=queued_at)

        return await self._change(id, queue)

    async def stop(self, id: str) -> Desktop:
        def halt(db: Connection, record: Record, now: datetime) -> Record:
            if record.state == State.FAILED:
                return record
            # Even a queued desktop may be running by now, and only its provider knows.
            is_down = record.made == Made.NO or record.state == State.STOPPED
            state = State.STOPPED if is_down else State.STOPPING
            return record.with_state(state, stopped_in_boot=self._host.boot_id)

        return await self._change(id, halt)

    async def delete(self, id: str) -> Desktop:
        now = self._clock.now()

        def work(db: Connection) -> Desktop:
            record = queries.get(db, id)
            deleting = record.with_state(State.DELETING, setbacks=0)
            if record.made == Made.NO:  # Nothing was created, so no provider is needed.
                queries.remove(db, deleting, now)
            else:
                queries.save(db, record, deleting, now)
            return _with_password(db, deleting)

        return await self._write_and_reconcile(work)

    async def settings(self) -> DesktopSettings:
        return with_etag(await self._reconciler.current_settings())

    async def set_limit(self, max_running: int | None, etag: str) -> None:
        validation.check_limit(max_running or 0)

        def work(db: Connection) -> None:
            limit = queries.max_running(db, self._host.settings.max_running)
            check_etag(etag, DesktopSettings(max_running=limit), "The limit on desktops")
            queries.set_max_running(db, max_running)

        await self._write(work)

    async def _validated(self, sent: Desktop, names: Collection[str]) -> dict[str, Any]:
        values = {field: read(sent) for name, (field, read) in _EDITABLE.items() if name in names}
        if values.get("skills"):
            await asyncio.to_thread(self._skills.check, values["skills"])
        return values

    async def _change(
        self, id: str, change: Callable[[Connection, Record, datetime], Record]
    ) -> Desktop:
        now = self._clock.now()

        def work(db: Connection) -> Desktop:
            before = queries.get(db, id)
            if before.state == State.DELETING:
                raise FailedPrecondition(
                    f"Desktop {before.name} is being removed; create another.",
                    reason="DESKTOP_DELETING",
                )
            queries.save(db, before, after := change(db, before, now), now)
            return _with_password(db, after)

        return await self._write_and_reconcile(work)

    async def _write_and_reconcile(self, work: Callable[[Connection], Desktop]) -> Desktop:
        """Write a change, and return the desktop as it is after the reconciler's next pass.

        The reply then shows whether the desktop is starting, or why it waits.
        """
        written = await self._write(work)

        def latest(db: Connection) -> Desktop:
            return (
                _with_password(db, record) if (record := queries.find(db, written.id)) else written
            )

        return await self._database.read(latest)

    async def _write(self, work: Callable[[Connection], T]) -> T:
        try:
            result = await self._database.write(work)
        except asyncio.CancelledError:
            self._reconciler.wake()  # The write commits even though its caller was cancelled.
            raise
        await self._reconciler.catch_up()
        return result


def _with_password(db: Connection, record: Record) -> Desktop:
    desktop = queries.to_proto_with_position(db, record)
    desktop.vnc_password = record.password
    return desktop
