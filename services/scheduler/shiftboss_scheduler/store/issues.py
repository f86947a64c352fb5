"""The issues that have had a task.

A row holds none of its issue's text, and outlives its task and its source, so that the issue is not
taken again.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Connection, Select, Table, exists, func, insert, select
from sqlmodel import Field

from shiftboss_scheduler.store.tables import TASKS, Base


class IssueRow(Base, table=True):
    __tablename__ = "issues"

    repository: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    source: str = Field(index=True)
    first_task: int
    task_count: int
    settled: bool
    record: str


@dataclass
class TrackedIssue:
    repository: str  # As `sources.repository_key` gives it.
    number: int
    # By label, the key of the last labelling that was dealt with.
    used: dict[str, str] = field(default_factory=dict)
    # By label, why that labelling started no task.
    passed_over: dict[str, str] = field(default_factory=dict)
    # The status comment, as it was last written.
    comment_id: str = ""
    posted: str = ""
    posted_end: bool = False  # Whether it says that the task has ended.

    # The rest is about its latest task. Attempts have consecutive ids.
    first_task: int = 0
    task_count: int = 0
    repository_url: str = ""
    project: str = ""
    source: str = ""  # Empty, like `label`, if a person named the issue.
    label: str = ""
    key: str = ""
    issue_time: float = 0  # The issue's last update before the task, by the forge's clock.
    has_status: bool = False  # Whether it gets a status comment.
    watched: bool = False  # Whether closing the issue or removing the label still cancels it.
    settled: bool = True  # The task is archived or deleted, and the comment is final.

    @property
    def task_ids(self) -> range:
        return range(self.first_task, self.first_task + self.task_count)


ISSUES: Table = Base.metadata.tables["issues"]
_i, _t = ISSUES.c, TASKS.c
# A task that leaves the archive needs its status again.
_ACTIVE = ~_i.settled | exists().where(
    _t.id >= _i.first_task, _t.id < _i.first_task + _i.task_count, ~_t.hidden
)


def get(db: Connection, repository: str, number: int) -> TrackedIssue:
    """Return an issue's record, which is blank if it has none."""
    found = _read(db, select(_i.record).where(_i.repository == repository, _i.number == number))
    return found[0] if found else TrackedIssue(repository, number)


def save(db: Connection, issue: TrackedIssue) -> None:
    fields = asdict(issue)
    row = {column.name: fields.get(column.name) for column in ISSUES.columns}
    db.execute(insert(ISSUES).prefix_with("OR REPLACE"), row | {"record": json.dumps(fields)})


def active(db: Connection, repository: str) -> list[TrackedIssue]:
    query = select(_i.record).where(_i.repository == repository, _ACTIVE)
    return _read(db, query.order_by(_i.number))


def active_repositories(db: Connection) -> set[str]:
    return set(db.scalars(select(_i.repository).where(_ACTIVE).distinct()))


def has_any(db: Connection) -> bool:
    return db.scalar(select(_i.number).limit(1)) is not None


def numbers_in(db: Connection, repository: str) -> set[int]:
    return set(db.scalars(select(_i.number).where(_i.repository == repository)))


def numbers_of(db: Connection, source: str) -> set[int]:
    return set(db.scalars(select(_i.number).where(_i.source == source)))


def count_of(db: Connection, source: str) -> int:
    return int(db.execute(select(func.count()).where(_i.source == source)).scalar_one())


def _read(db: Connection, query: Select[Any]) -> list[TrackedIssue]:
    return [TrackedIssue(**json.loads(record)) for record in db.scalars(query)]
