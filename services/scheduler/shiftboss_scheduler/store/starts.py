"""The times at which each orchestrator started tasks, within the window of its hourly cap."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, insert, select

from shiftboss.scheduler.v1.orchestrator_pb2 import Orchestrator
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.store.tables import ORCHESTRATOR_STARTS

WINDOW = timedelta(hours=1)

_s = ORCHESTRATOR_STARTS.c


def recent(db: Connection, workspace: str, now: datetime) -> list[datetime]:
    """Return the times of the starts in the window, oldest first."""
    query = select(_s.time).where(_s.workspace == workspace, _s.time > to_micros(now - WINDOW))
    return [from_micros(time) for time in db.scalars(query.order_by(_s.time))]


def time_until_room(db: Connection, orchestrator: Orchestrator, now: datetime) -> timedelta | None:
    """Return how long until the orchestrator's cap allows a start, or None if the cap is 0."""
    if not (cap := orchestrator.max_starts_per_hour):
        return None
    times = recent(db, orchestrator.workspace, now)
    return times[-cap] + WINDOW - now if len(times) >= cap else timedelta(0)


def add(db: Connection, workspace: str, now: datetime) -> None:
    db.execute(delete(ORCHESTRATOR_STARTS).where(_s.time <= to_micros(now - WINDOW)))
    db.execute(insert(ORCHESTRATOR_STARTS), {"workspace": workspace, "time": to_micros(now)})
