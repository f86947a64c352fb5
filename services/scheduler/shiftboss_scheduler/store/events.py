"""The log of what happened to tasks, which watchers read."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEvent, TaskEventKind, WatchTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.errors import OutOfRange
from shiftboss_common.times import from_micros, to_micros, to_timestamp
from shiftboss_scheduler.store.tables import EVENTS
from shiftboss_scheduler.store.tasks import decode

_BATCH_EVENTS = 500
_BATCH_BYTES = 2 << 20
_ERASED = TaskEventKind.Value("TASK_EVENT_KIND_UNSPECIFIED")

_e = EVENTS.c
_INSERT = Prepared(insert(EVENTS))
_NEWEST = select(func.coalesce(func.max(_e.revision), 0))
_NEWEST_TIME = Prepared("SELECT create_time FROM events ORDER BY revision DESC LIMIT 1")
_BOUNDS = select(
    select(func.coalesce(func.min(_e.revision), 1)).scalar_subquery(), _NEWEST.scalar_subquery()
)
_AFTER = (
    select(EVENTS)
    .where(_e.revision > bindparam("after"), _e.kind != _ERASED)
    .order_by(_e.revision)
    .limit(_BATCH_EVENTS)
)


def add(
    db: Connection,
    kind: TaskEventKind.ValueType,
    task: Task,
    note: str,
    now: datetime,
    approval: Approval | None = None,
) -> None:
    row = {"task_id": int(task.id), "kind": kind, "create_time": to_micros(now), "note": note}
    row["approval"] = approval and approval.SerializeToString()
    _INSERT(
        db,
        row | {"revision": None, "wait_code": task.wait_code, "record": task.SerializeToString()},
    )


def newest_revision(db: Connection) -> int:
    return int(db.execute(_NEWEST).scalar_one())


def newest_time(db: Connection) -> datetime | None:
    micros = _NEWEST_TIME.value(db)
    return None if micros is None else from_micros(micros)


class Reader:
    """Reads the events that pass one watcher's filters."""

    def __init__(self, task_ids: Collection[int], kinds: Collection[int]) -> None:
        self._query = _AFTER
        if task_ids:
            self._query = self._query.where(_e.task_id.in_(task_ids))
        if kinds:
            self._query = self._query.where(_e.kind.in_(kinds))

    def batch(self, db: Connection, after: int | None) -> tuple[WatchTasksResponse, bool]:
        """Return the next events, and whether more are waiting. None means from now on."""
        oldest, newest = db.execute(_BOUNDS).one()
        after = newest if after is None else after
        if not oldest - 1 <= after <= newest:
            raise OutOfRange(
                f"Revision {after} is not among those kept ({oldest - 1} to {newest});"
                " list the tasks again, and watch from the list's revision.",
                reason="REVISION_NOT_KEPT",
            )
        batch, size = WatchTasksResponse(revision=newest), 0
        for row in db.execute(self._query, {"after": after}).all():
            batch.events.append(
                TaskEvent(
                    revision=row.revision,
                    kind=row.kind,
                    task=decode(row.record, row.wait_code),
                    note=row.note,
                    create_time=to_timestamp(from_micros(row.create_time)),
                    approval=Approval.FromString(row.approval) if row.approval else None,
                )
            )
            size += len(row.record) + len(row.note) + len(row.approval or b"")
            if size > _BATCH_BYTES or len(batch.events) == _BATCH_EVENTS:
                batch.revision = row.revision
                break
        return batch, batch.revision < newest


def erase(db: Connection, task_id: str) -> None:
    """Blank a task's events. The rows stay, or watchers would take the oldest as pruned."""
    blank = {"kind": _ERASED, "note": "", "record": b"", "approval": None}
    db.execute(update(EVENTS).where(_e.task_id == int(task_id)).values(blank))


def redact(db: Connection, text: str, edit: Callable[[Task], None]) -> None:
    """Apply `edit` to the copy of the task in each event that contains `text`."""
    having = select(_e.revision, _e.record).where(func.instr(_e.record, text.encode()) > 0)
    for revision, record in db.execute(having).all():
        edit(task := Task.FromString(record))
        if (edited := task.SerializeToString()) != record:
            db.execute(update(EVENTS).where(_e.revision == revision).values(record=edited))


def prune(db: Connection, keep: int, cursors: Iterable[int] = ()) -> None:
    """Keep the newest events, and all that a reader at one of the cursors has yet to read."""
    last = min([newest_revision(db) - keep, *cursors])
    db.execute(delete(EVENTS).where(_e.revision <= last))
