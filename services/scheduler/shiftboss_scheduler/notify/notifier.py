"""The loops of one notification target. Targets share no loop, so a slow one delays only itself."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial

from sqlalchemy import Connection

from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss_common.backoff import Backoff
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Loop, Signal, keep_running
from shiftboss_common.rpc.links import Link
from shiftboss_scheduler.notify import outbox, sources, summaries, targets
from shiftboss_scheduler.notify.outbox import Bundle, Notice
from shiftboss_scheduler.notify.pacing import Pace
from shiftboss_scheduler.notify.sending import Undelivered, send
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.targets import Progress
from shiftboss_scheduler.notify.wording import compose

MOST_TRIES = 20
_BACKOFF = Backoff(first=timedelta(seconds=5), cap=timedelta(minutes=15))
# Batches events, so that a busy scheduler does not get an extra commit for each of its own.
_BREATHER_SECONDS = 0.1
# A script that queues short tasks one by one empties the queue after each.
QUIET_SECONDS = 3
# A wait does not count the time that the machine sleeps.
_CLOCK_CHECK_SECONDS = 60


class Notifier:
    def __init__(
        self,
        name: str,
        target: TargetSettings,
        database: Database,
        clock: Clock,
        inherited: Mapping[str, str],
        dashboard: Callable[[], str],
        summarise: summaries.Summariser,
    ) -> None:
        self._name = name
        self._target = target
        self._database = database
        self._clock = clock
        self._inherited = inherited
        self._dashboard = dashboard
        self._summarise = summarise
        self._pace = Pace()
        self._added = Signal()
        self._settled_id = ""

    def loops(self, load: Link) -> list[Loop]:
        work: list[Loop] = [self._follow_events, self._deliver]
        if (at := self._target.summary_at) is not None:
            work.append(partial(self._add_summaries, at))
        loops = [partial(keep_running, f"notifying {self._name}", loop) for loop in work]
        if "load_alert" in self._target.events:
            following = partial(self._follow_alerts, load)
            loops.append(partial(keep_running, f"following alerts for {self._name}", following))
        return list(loops)

    async def _follow_events(self) -> None:
        progress = await self._database.read(partial(targets.progress, name=self._name))
        while True:
            changed = self._database.changed.next()
            look = partial(sources.news, before=progress)
            notices, reached, more = await self._database.read(look)
            if reached != progress:
                await self._database.write(partial(self._keep_news, notices, reached))
                progress = reached
            if more:
                continue
            self._added.fire()
            if progress.ran and not await self._clock.wait(changed, QUIET_SECONDS):
                progress = await self._note_if_empty(progress)
            await changed.wait()
            await asyncio.sleep(_BREATHER_SECONDS)

    async def _note_if_empty(self, progress: Progress) -> Progress:
        look = partial(sources.queue_empty, reached=progress, now=self._clock.now())
        if notice := await self._database.read(look):
            progress = replace(progress, ran=False, ended={})
            await self._database.write(partial(self._keep_news, [notice], progress))
            self._added.fire()
        return progress

    def _keep_news(self, notices: Iterable[Notice], reached: Progress, db: Connection) -> None:
        outbox.add(db, self._name, (n for n in notices if self._target.wants(n.event)))
        targets.save_progress(db, self._name, reached)

    async def _add_summaries(self, at: time) -> None:
        def keep(notice: Notice | None, now: datetime, db: Connection) -> None:
            outbox.add(db, self._name, filter(None, [notice]))
            summaries.save_time(db, self._name, now)

        last = await self._database.read(partial(summaries.last_time, target=self._name))
        while True:
            now = self._clock.now()
            if last and (left := (summaries.next_time(at, last) - now).total_seconds()) > 0:
                await sleep(self._clock, min(left, _CLOCK_CHECK_SECONDS))
                continue
            # However many days were missed, one summary tells of them all.
            notice = summaries.notice_of(await self._summarise(), now) if last else None
            await self._database.write(partial(keep, notice, last := now))
            self._added.fire()

    async def _follow_alerts(self, load: Link) -> None:
        # The stream only triggers a listing, so alerts raised while disconnected need no special
        # path.
        stub, looked = load_pb2_grpc.LoadServiceStub(load.channel), False
        async for batch in stub.WatchReadings(load_pb2.WatchReadingsRequest()):
            if batch.alerts or not looked:
                looked = True
                await self._take_alerts(load)

    async def _take_alerts(self, load: Link) -> None:
        mark = await self._database.read(partial(targets.alert_mark, name=self._name))
        stub = load_pb2_grpc.LoadServiceStub(load.channel)
        page = await stub.ListAlerts(load_pb2.ListAlertsRequest(page_size=outbox.MOST_WAITING))
        alerts = [alert for alert in reversed(page.alerts) if mark.precedes(alert)]

        def keep(db: Connection) -> None:
            outbox.add(db, self._name, map(sources.of_alert, alerts))
            targets.save_alert_mark(db, self._name, alerts[-1])

        if alerts:
            await self._database.write(keep)
            self._added.fire()

    async def _deliver(self) -> None:
        while True:
            added = self._added.next()
            bundle, waiting = await self._database.read(
                lambda db: (outbox.sealed(db, self._name), outbox.waiting_events(db, self._name))
            )
            if bundle:
                await self._settle(bundle)
            elif not waiting:
                await added.wait()
            elif seconds := self._pace.wait(waiting, self._clock.awake_seconds()):
                await self._clock.wait(added, seconds)
            else:
                self._pace.spend(waiting[0], self._clock.awake_seconds())
                await self._database.write(
                    partial(outbox.seal, target=self._name, event=waiting[0])
                )

    async def _settle(self, bundle: Bundle) -> None:
        # On a full disk the removal keeps failing, which must not resend the notification each
        # time.
        if bundle.id != self._settled_id and not await self._try(bundle):
            counting = partial(outbox.count_failure, target=self._name, id=bundle.id)
            wait = _BACKOFF.delay(bundle.failures + 1)
            with contextlib.suppress(ShiftbossError):
                await self._database.write(counting)
            await sleep(self._clock, wait.total_seconds())
        else:
            self._settled_id = bundle.id
            await self._database.write(partial(outbox.remove, target=self._name, id=bundle.id))

    async def _try(self, bundle: Bundle) -> bool:
        """Try to send a bundle. Return False if it should be retried."""
        wanted = [notice for notice in bundle.notices if self._target.wants(notice.event)]
        notices = await self._database.read(
            lambda db: [notice for notice in wanted if sources.still_stands(db, notice)]
        )
        try:
            if notices:
                notification = compose(bundle.id, notices).linked(self._dashboard())
                await send(self._target, notification, self._inherited)
        except Undelivered as why:
            tries = bundle.failures + 1
            is_last = why.final or tries >= MOST_TRIES
            log.warning(
                "dropped a notification" if is_last else "could not send a notification",
                target=self._name,
                about=notices[0].event,
                tries=tries,
                cause=str(why),
            )
            return is_last
        return True
