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
from shiftboss_common.rpc.requests import read_page_token, write_page_token
from shiftboss_desktops import events, store, validation
from shiftboss_desktops.reconciler import Reconciler, Site
from shiftboss_desktops.records import ON_ITS_WAY, Made, Record, State, to_proto
from shiftboss_desktops.settings import MAX_DESKTOPS
from shiftboss_desktops.skills import Skills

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
        self, database: Database, reconciler: Reconciler, skills: Skills, site: Site, clock: Clock
    ) -> None:
        self._database = database
        self._reconciler = reconciler
        self._skills = skills
        self._site = site
        self._clock = clock

    async def follow_config(self) -> None:
        """Apply the configured machine name and provider to the stored desktops.

        A desktop that has been created keeps its provider, which holds its home folder.
        """
        site, now = self._site, self._clock.now()

        def work(db: Connection) -> None:
            for record in store.all_records(db):
                provider = site.settings.provider if record.made == Made.NO else record.provider
                store.save(
                    db, record, replace(record, machine=site.machine, provider=provider), now
                )

        await self._database.write(work)

    async def create(self, sent: Desktop, request_id: str | None) -> Desktop:
        alphabet = string.ascii_letters + string.digits
        draft = Record(
            id="",
            name=validation.name_of(sent),
            machine=self._site.machine,
            provider=self._site.settings.provider,
            password="".join(secrets.choice(alphabet) for _ in range(_PASSWORD_CHARACTERS)),
            created_at=self._clock.now(),
            task=sent.task,
            **await self._vetted(sent, _EDITABLE),
        )

        def work(db: Connection) -> Desktop:
            if request_id and (first := store.of_request(db, request_id)):
                return _whole(db, first)
            if draft.name and store.find(db, draft.name):
                raise AlreadyExists(
                    f'There is a desktop "{draft.name}" already; start it, or choose another name.'
                )
            if store.count(db) >= MAX_DESKTOPS:
                raise ResourceExhausted(
                    f"There are {MAX_DESKTOPS:,} desktops, which is the limit; remove some with"
                    " `shiftboss desktop rm`."
                )
            in_line = replace(draft, queued_at=store.back_of_line(db, draft.created_at))
            return _whole(db, store.add(db, in_line, request_id))

        return await self._acted_on(work)

    async def get(self, id: str) -> Desktop:
        return await self._database.read(lambda db: _whole(db, store.get(db, id)))

    async def running(self, id: str) -> Desktop:
        desktop = await self.get(id)
        if (state := State(desktop.state)) != State.RUNNING:
            on_its_way = state in ON_ITS_WAY
            start = f"start it with `shiftboss desktop start {desktop.name}`"
            raise FailedPrecondition(
                f"Desktop {desktop.name} is {state.name.lower()}, so it has no"
                f" screen; {'wait until it runs' if on_its_way else start}.",
                reason="DESKTOP_NOT_RUNNING",
            )
        return desktop

    async def page(self, size: int, token: str) -> ListDesktopsResponse:
        [after_id] = read_page_token(token, [int]) or [0]

        def work(db: Connection) -> ListDesktopsResponse:
            page, used = ListDesktopsResponse(revision=events.newest_revision(db)), 0
            positions = store.positions(db)
            for record in store.all_records(db, after_id):
                if len(page.desktops) == size or used > _PAGE_BYTES:
                    page.next_page_token = write_page_token([int(page.desktops[-1].id)])
                    break
                page.desktops.append(to_proto(record, positions.get(record.id, 0)))
                used += page.desktops[-1].ByteSize()
            return page

        return await self._database.read(work)

    async def update(self, sent: Desktop, names: Collection[str]) -> Desktop:
        values = await self._vetted(sent, names)

        def edit(db: Connection, record: Record, now: datetime) -> Record:
            for name in ("name", "task"):
                if name in names and getattr(sent, name) not in ("", getattr(record, name)):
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
            if record.state in (*ON_ITS_WAY, State.RUNNING):
                return record
            fresh = replace(record, stopped_in_boot="", setbacks=0)
            queued_at = store.back_of_line(db, now)
            if record.made == Made.NO:
                return fresh.moved(State.PENDING, queued_at=queued_at)
            return fresh.moved(State.QUEUED, "it waits for its turn", queued_at=queued_at)

        return await self._change(id, queue)

    async def stop(self, id: str) -> Desktop:
        def halt(db: Connection, record: Record, now: datetime) -> Record:
            if record.state == State.FAILED:
                return record
            # Even a queued desktop may be running by now, and only its provider knows.
            still = record.made == Made.NO or record.state == State.STOPPED
            state = State.STOPPED if still else State.STOPPING
            return record.moved(state, stopped_in_boot=self._site.boot_id)

        return await self._change(id, halt)

    async def delete(self, id: str) -> Desktop:
        now = self._clock.now()

        def work(db: Connection) -> Desktop:
            record = store.get(db, id)
            going = record.moved(State.DELETING, setbacks=0)
            if record.made == Made.NO:  # Nothing was created, so no provider is needed.
                store.remove(db, going, now)
            else:
                store.save(db, record, going, now)
            return _whole(db, going)

        return await self._acted_on(work)

    async def settings(self) -> DesktopSettings:
        return await self._reconciler.standing()

    async def set_limit(self, max_running: int | None) -> None:
        validation.check_limit(max_running or 0)
        await self._write(lambda db: store.set_max_running(db, max_running))

    async def _vetted(self, sent: Desktop, names: Collection[str]) -> dict[str, Any]:
        values = {field: read(sent) for name, (field, read) in _EDITABLE.items() if name in names}
        if values.get("skills"):
            await asyncio.to_thread(self._skills.check, values["skills"])
        return values

    async def _change(
        self, id: str, change: Callable[[Connection, Record, datetime], Record]
    ) -> Desktop:
        now = self._clock.now()

        def work(db: Connection) -> Desktop:
            before = store.get(db, id)
            if before.state == State.DELETING:
                raise FailedPrecondition(
                    f"Desktop {before.name} is being removed; create another.",
                    reason="DESKTOP_DELETING",
                )
            store.save(db, before, after := change(db, before, now), now)
            return _whole(db, after)

        return await self._acted_on(work)

    async def _acted_on(self, work: Callable[[Connection], Desktop]) -> Desktop:
        """Write a change, and return the desktop as it is after the reconciler's next pass.

        The reply then shows whether the desktop is starting, or why it waits.
        """
        written = await self._write(work)

        def latest(db: Connection) -> Desktop:
            return _whole(db, record) if (record := store.find(db, written.id)) else written

        return await self._database.read(latest)

    async def _write(self, work: Callable[[Connection], T]) -> T:
        try:
            result = await self._database.write(work)
        except asyncio.CancelledError:
            self._reconciler.wake()  # The write commits even though its caller was cancelled.
            raise
        await self._reconciler.catch_up()
        return result


def _whole(db: Connection, record: Record) -> Desktop:
    desktop = store.shown(db, record)
    desktop.vnc_password = record.password
    return desktop
