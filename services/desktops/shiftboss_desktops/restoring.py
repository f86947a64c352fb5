"""Adjusts the desktops of a backup to the restored home, in which none is running."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from shiftboss_common.contracts.restored import HOLD_REASON, moved
from shiftboss_common.home import Home
from shiftboss_desktops.providers.guest import layout
from shiftboss_desktops.records import Made, Record, State
from shiftboss_desktops.store import queries


def forget_sessions(home: Home) -> None:
    """Remove the restored records of local sessions.

    On the same machine those sessions may still be running, and they belong to the old home.
    """
    for name in (layout.LEADER, layout.READY):
        for path in (home.path / "desktops").glob(f"local/*/{name}"):
            if path.parent.resolve().is_relative_to(home.path.resolve()):
                path.unlink()


def adapt_data(db: Connection, now: datetime, moves: Mapping[str, str]) -> None:
    for before in queries.all_records(db):
        # If this engine lacks the container, it is then created again instead of reported as
        # removed.
        made, skills = min(before.made, Made.PARTLY), moved(before.skills_directory, moves)
        record = replace(before, made=made, skills_directory=skills)
        queries.save(db, before, _not_running(record, now), now)


def _not_running(record: Record, now: datetime) -> Record:
    if record.state == State.STARTING or (record.state == State.RUNNING and record.autostart):
        return record.with_state(State.QUEUED, HOLD_REASON, queued_at=record.queued_at or now)
    if record.state == State.RUNNING:
        return record.with_state(State.STOPPED, "It ran when the backup was made.")
    return record
