"""The merge queues, and the order of their entries."""

from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import MERGE_QUEUES, MERGES

_q, _m = MERGE_QUEUES.c, MERGES.c
_IN_USE = Prepared("""
    SELECT id FROM merge_queues WHERE :project IN (project, '') AND (
        check_task IS NOT NULL
        OR EXISTS (SELECT 1 FROM merges WHERE ended = 0 AND queue_id = merge_queues.id)
    )
""")
_ENTRIES = select(_m.number, _m.task_id).join(MERGE_QUEUES, _q.id == _m.queue_id)


@dataclass
class MergeQueue:
    id: int
    project: str
    base: str
    check_task: int | None  # The task that runs the queue's check, until its result is recorded.
    landing_tree: str  # The tree that the base is being moved to, if it is.
    outcomes: str  # For the latest entries, oldest first: "1" if it failed the check, else "0".


def get_queue(db: Connection, id: int) -> MergeQueue:
    return MergeQueue(*db.execute(select(MERGE_QUEUES).where(_q.id == id)).one())


def save_queue(db: Connection, queue: MergeQueue) -> None:
    db.execute(update(MERGE_QUEUES).where(_q.id == queue.id).values(vars(queue)))


def open_queue(db: Connection, project: str, base: str) -> int:
    """Return the id of a base's queue, and create the queue if there is none."""
    row = {"project": project, "base": base, "landing_tree": "", "outcomes": ""}
    db.execute(insert(MERGE_QUEUES).prefix_with("OR IGNORE"), row)
    return int(db.scalars(select(_q.id).where(_q.project == project, _q.base == base)).one())


def queues_in_use(db: Connection, project: str = "") -> list[int]:
    """Return the ids of the queues that have entries or a check, in one project or in all."""
    return [id for (id,) in _IN_USE(db, {"project": project})]


def append(db: Connection, task_id: str, queue_id: int, *, ended: bool) -> None:
    """Put a task last among a queue's entries, or among those that have ended."""
    row = {"task_id": int(task_id), "queue_id": queue_id, "ended": ended}
    db.execute(insert(MERGES).prefix_with("OR REPLACE"), row)


def entries(db: Connection, queue_id: int) -> list[int]:
    """Return the ids of the tasks in a queue, in order."""
    query = select(_m.task_id).where(_m.ended.is_(False), _m.queue_id == queue_id)
    return list(db.scalars(query.order_by(_m.number)))


def page(
    db: Connection, project: str, *, ended: bool, past: int | None, size: int
) -> list[tuple[int, int]]:
    """Return the number and task id of entries: the oldest first, or of ended ones the latest."""
    query = _ENTRIES.where(_m.ended.is_(ended), *([_q.project == project] if project else []))
    if past is not None:
        query = query.where(_m.number < past if ended else _m.number > past)
    query = query.order_by(_m.number.desc() if ended else _m.number).limit(size)
    return [(number, id) for number, id in db.execute(query)]
