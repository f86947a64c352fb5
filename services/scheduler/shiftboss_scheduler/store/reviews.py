"""The tasks that await review, and the files that they changed."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select, text

from shiftboss.scheduler.v1.review_pb2 import ListReviewsRequest, Overlap
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import REVIEW_STATE_UNREVIEWED
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import CHANGED_PATHS, TASKS

_MAX_OVERLAPS = 20
_PATHS_NAMED = 10

_t = TASKS.c
_UNREVIEWED = Prepared(f"""
    SELECT workspace, count(*) FROM tasks WHERE review_state = {REVIEW_STATE_UNREVIEWED} GROUP BY 1
""")
_SHARED = text(f"""
    SELECT other.task_id, other.path FROM changed_paths AS own
    CROSS JOIN changed_paths AS other ON other.path = own.path AND other.task_id != own.task_id
    CROSS JOIN tasks ON tasks.id = other.task_id
    WHERE own.task_id = :id AND project = :project AND review_state = {REVIEW_STATE_UNREVIEWED}
    ORDER BY 1, 2
""")


def awaiting(db: Connection, filters: ListReviewsRequest) -> list[int]:
    """Return the ids of the tasks that await review, oldest first."""
    names = [name for name in ("workspace", "project") if getattr(filters, name)]
    conditions = (_t[name] == getattr(filters, name) for name in names)
    return sorted(db.scalars(select(_t.id).where(_t.review_state > 0, *conditions)))


def unreviewed_counts(db: Connection) -> Counter[str]:
    """Return the number of unreviewed tasks in each workspace."""
    return Counter(dict(_UNREVIEWED(db).fetchall()))


def save_paths(db: Connection, task_id: str, paths: Iterable[str]) -> None:
    db.execute(delete(CHANGED_PATHS).where(CHANGED_PATHS.c.task_id == int(task_id)))
    if rows := [{"task_id": int(task_id), "path": path} for path in set(paths)]:
        db.execute(insert(CHANGED_PATHS), rows)


def paths_of(db: Connection, task_id: str) -> set[str]:
    own = CHANGED_PATHS.c.task_id == int(task_id)
    return set(db.scalars(select(CHANGED_PATHS.c.path).where(own)))


def overlaps(db: Connection, task: Task) -> list[Overlap]:
    found: dict[int, Overlap] = {}
    for other, path in db.execute(_SHARED, {"id": int(task.id), "project": task.project}).all():
        if other not in found and len(found) == _MAX_OVERLAPS:
            break
        overlap = found.setdefault(other, Overlap(task=str(other)))
        overlap.file_count += 1
        if overlap.file_count <= _PATHS_NAMED:
            overlap.paths.append(path)
    return list(found.values())
