"""Polls each repository in a loop of its own, so that a slow forge delays no other."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from shiftboss.scheduler.v1.source_pb2 import Source
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.store import issues, sources

if TYPE_CHECKING:
    from shiftboss_scheduler.sources.issues.polls import Outcome, Poller


class Pollers:
    def __init__(self, dispatcher: Dispatcher, forges: Forges) -> None:
        self._dispatcher = dispatcher
        self._forges = forges
        self._seconds = dispatcher.policy.settings.forge_poll_interval.total_seconds()
        self._changed = Signal()
        # By repository.
        self._woken = defaultdict[str, Signal](Signal)
        self._pollers: dict[str, Poller] = {}

    def wake(self, repository_url: str) -> None:
        self._woken[sources.repository_key(repository_url)].fire()
        self._changed.fire()

    def outcome(self, source: Source) -> "Outcome | None":
        poller = self._pollers.get(sources.repository_key(source.repository_url))
        return poller.outcomes.get(source.id) if poller else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            loops: dict[str, asyncio.Task[None]] = {}
            while True:
                changed = self._changed.next()
                wanted, has_issues = await self._dispatcher.database.read(_wanted)
                loops = {key: loop for key, loop in loops.items() if not loop.done()}
                for repository in wanted - loops.keys():
                    loops[repository] = group.create_task(self._keep_polling(repository))
                # Nothing announces that an issue's task has left the archive.
                seconds = self._seconds if wanted or has_issues else None
                await self._dispatcher.clock.wait(changed, seconds)

    async def _keep_polling(self, repository: str) -> None:
        from shiftboss_scheduler.sources.issues.polls import Poller  # Most servers never need it.

        poller = self._pollers[repository] = Poller(self._dispatcher, self._forges, repository)
        while True:
            woken = self._woken[repository].next()
            try:
                if not await poller.poll():
                    break
            except Exception:
                # To try again at once, as other loops do, would flood the forge.
                log.exception("polling issues failed", repository=repository)
                for outcome in poller.outcomes.values():
                    outcome.problem = "The last poll failed; the server's log has the cause."
            await self._dispatcher.clock.wait(woken, self._seconds)
        del self._pollers[repository], self._woken[repository]


def _wanted(db: Connection) -> tuple[set[str], bool]:
    return sources.repositories(db) | issues.active_repositories(db), issues.has_any(db)
