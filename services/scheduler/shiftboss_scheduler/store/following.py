"""What a followed task has dealt with on its pull request, and what it has yet to answer."""

import json
from dataclasses import asdict, dataclass, field

from sqlalchemy import Connection, Table, insert, select
from sqlmodel import Field

from shiftboss_scheduler.store.tables import Base


class FeedbackRow(Base, table=True):
    __tablename__ = "feedback"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    record: str  # A Ledger, as JSON.


FEEDBACK: Table = Base.metadata.tables["feedback"]


@dataclass
class Asked:
    """A comment that is part of a round."""

    id: str
    author: str
    is_review: bool  # Whether it is a review's own text, and not a comment on a file.
    answer: str = ""

    @property
    def key(self) -> str:
        return f"answer:{'review' if self.is_review else 'comment'}:{self.id}"


@dataclass
class Ledger:
    url: str  # Of the pull request.
    # What the rounds that are over have covered: the comments' keys, and the ids of failed jobs.
    comments: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unverified_reviews: list[str] = field(default_factory=list)  # The user was told of these.
    # The present round. The agent knows each comment by its position, from 1.
    round_comments: list[Asked] = field(default_factory=list)
    round_failures: list[str] = field(default_factory=list)
    round_message: int = 0  # Its id in the task's queue.
    round_start: str = ""  # The commit that the pull request had.


def get(db: Connection, task_id: str, url: str) -> Ledger:
    """Return the ledger of a task's pull request. That of an earlier one does not count."""
    record = db.scalar(select(FEEDBACK.c.record).where(FEEDBACK.c.task_id == int(task_id)))
    fields = json.loads(record or "{}")
    if fields.get("url") != url:
        return Ledger(url)
    return Ledger(**fields | {"round_comments": [Asked(**one) for one in fields["round_comments"]]})


def save(db: Connection, task_id: str, ledger: Ledger) -> None:
    row = {"task_id": int(task_id), "record": json.dumps(asdict(ledger))}
    db.execute(insert(FEEDBACK).prefix_with("OR REPLACE"), row)
