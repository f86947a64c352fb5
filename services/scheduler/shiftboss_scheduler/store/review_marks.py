"""When a person last reviewed, and what had been spent by then."""

from sqlalchemy import Connection, insert, select

from shiftboss.scheduler.v1.review_pb2 import ReviewSummary
from shiftboss_scheduler.store.tables import SETTINGS

LATEST = "latest review"
PREVIOUS = "previous review"


def get(db: Connection, name: str) -> ReviewSummary:
    """Return a mark, which has only a `since_time` and the total `usage`. It is empty at first."""
    record = db.scalar(select(SETTINGS.c.record).where(SETTINGS.c.name == name))
    return ReviewSummary.FromString(record or b"")


def save(db: Connection, name: str, mark: ReviewSummary) -> None:
    row = {"name": name, "record": mark.SerializeToString()}
    db.execute(insert(SETTINGS).prefix_with("OR REPLACE"), row)
