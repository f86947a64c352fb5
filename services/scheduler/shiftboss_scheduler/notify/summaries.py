"""Sends the summary of the reviews once a day, at a target's `summary_at`."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, time, timedelta

from sqlalchemy import Connection, insert, select

from shiftboss.scheduler.v1.review_pb2 import ReviewSummary
from shiftboss_common.contracts.review_summary import summary_lines
from shiftboss_scheduler.notify.outbox import Notice
from shiftboss_scheduler.notify.settings import SUMMARY
from shiftboss_scheduler.store.tables import SETTINGS

Summariser = Callable[[], Awaitable[ReviewSummary]]


def next_time(at: time, after: datetime) -> datetime:
    """Return the first instant after `after` at which this machine's clock shows `at`."""
    today = after.astimezone().date()
    days = (datetime.combine(today + timedelta(days=n), at).astimezone(UTC) for n in range(3))
    return next(instant for instant in days if instant > after)


def notice_of(summary: ReviewSummary, now: datetime) -> Notice | None:
    """Return the notice, or None if there is nothing to tell."""
    counts = {
        "landed": summary.landed_count,
        "ready": summary.ready_count,
        "needsALook": summary.needs_a_look_count,
        "inProgress": summary.in_progress_count,
        "stuck": summary.stuck_count,
        "unfinished": summary.unfinished_count,
    }
    facts = counts | {"detail": "\n".join(summary_lines(summary))}
    return Notice(SUMMARY, now, facts) if any(counts.values()) else None


def last_time(db: Connection, target: str) -> datetime | None:
    stored = db.scalar(select(SETTINGS.c.record).where(SETTINGS.c.name == _name(target)))
    return datetime.fromisoformat(stored.decode()) if stored else None


def save_time(db: Connection, target: str, now: datetime) -> None:
    row = {"name": _name(target), "record": now.isoformat().encode()}
    db.execute(insert(SETTINGS).prefix_with("OR REPLACE"), row)


def _name(target: str) -> str:
    return f"summary to {target}"
