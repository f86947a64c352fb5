"""Runs one operation on a provider, and records the result."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from shiftboss_common import internal_errors
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.disks import disk_full, is_disk_full, is_full
from shiftboss_common.logs import log
from shiftboss_common.text.plain import encodable, plain
from shiftboss_desktops.lifecycle.plan import BACKOFF, Operation, as_running
from shiftboss_desktops.lifecycle.registry import ProviderRegistry
from shiftboss_desktops.lifecycle.skills import Skills
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown
from shiftboss_desktops.records import Made, Record, State
from shiftboss_desktops.store import queries

_MAX_MESSAGE_CHARACTERS = 4000

# Computes the new record from the latest one, which a caller may have changed during the operation.
# Returning None removes the record.
Outcome = Callable[[Record, datetime], Record | None]


class Executor:
    def __init__(
        self, database: Database, registry: ProviderRegistry, skills: Skills, clock: Clock
    ) -> None:
        self._database = database
        self._registry = registry
        self._skills = skills
        self._clock = clock

    async def perform(self, operation: Operation, record: Record) -> None:
        try:
            outcome = await self._attempt(operation, record)
        except ProviderDown as down:
            self._registry.mark_down(record.provider, str(down))
            return
        except (DesktopError, OSError) as fault:
            if is_full(home := self._database.path.parent) or is_disk_full(fault):
                raise disk_full(home) from fault  # The desktop is not at fault: retry later.
            outcome = _failure(record.state, str(fault))
        except Exception as error:
            log.exception("desktop failed", desktop=record.id)
            cause = internal_errors.describe(error)
            outcome = _failure(record.state, f"It failed inside Shiftboss: {cause}.")
        now = self._clock.now()

        def work(db: Connection) -> None:
            before = queries.get(db, record.id)
            if after := outcome(before, now):
                queries.save(db, before, after, now)
            else:
                queries.remove(db, before, now)

        await self._database.write(work)

    async def _attempt(self, operation: Operation, record: Record) -> Outcome:
        provider = await self._registry.provider(record.provider)
        match operation:
            case Operation.CREATE:
                await provider.create(record.spec)
                return lambda latest, now: replace(latest, made=Made.YES)
            case Operation.START:
                skills = await asyncio.to_thread(self._skills.install, record.id, record.skills)
                # An earlier create may have failed, or the desktop may have been removed since.
                await provider.create(record.spec)
                screen = await provider.start(record.spec)

                def started(latest: Record, now: datetime) -> Record:
                    latest = replace(latest, made=Made.YES, skills_directory=skills)
                    wanted = latest.state == State.STARTING
                    return as_running(latest, screen, now) if wanted else latest

                return started
            case Operation.STOP:
                await provider.stop(record.id)
                return _stopped
            case Operation.DELETE:
                await provider.delete(record.id)
                await asyncio.to_thread(self._skills.remove, record.id)
                return lambda latest, now: None


def _stopped(latest: Record, now: datetime) -> Record:
    return latest.with_state(State.STOPPED) if latest.state == State.STOPPING else latest


def _failure(state: State, cause: str) -> Outcome:
    message = plain(encodable(cause)).strip()
    # Keep the cause at the start and the log at the end.
    if len(message) > _MAX_MESSAGE_CHARACTERS:
        half = _MAX_MESSAGE_CHARACTERS // 2
        message = f"{message[:half]}…{message[-half:]}"

    def failed(latest: Record, now: datetime) -> Record:
        if latest.state != state:
            return latest
        if state != State.DELETING:
            return latest.with_state(State.FAILED, message)
        setbacks = latest.setbacks + 1
        again = now + BACKOFF.delay(setbacks)
        return latest.with_state(state, message, setbacks=setbacks, retry_at=again)

    return failed
