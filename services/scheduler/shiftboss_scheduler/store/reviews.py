"""The tasks that await review, and the files that they changed."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select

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
_PATHS = Prepared("SELECT json_group_array(path) FROM changed_paths WHERE task_id = :id")
# The index by path is in the order of the ids, so the limit ends each search early.
_FIRST_TO_CHANGE = Prepared(f"""
    SELECT json_group_object(value, json((
        SELECT json_group_array(task_id) FROM (
            SELECT task_id FROM changed_paths CROSS JOIN tasks ON tasks.id = task_id
            WHERE changed_paths.path = asked.value
                AND project = :project AND review_state = {REVIEW_STATE_UNREVIEWED}
            ORDER BY task_id LIMIT {_MAX_OVERLAPS + 1}
        )
    ))) FROM json_each(:paths) AS asked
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
    return set(json.loads(_PATHS.value(db, {"id": int(task_id)})))


class Overlaps:
    """Finds the oldest unreviewed tasks that share files with a task, within one transaction.

    It reads only the first 21 tasks of each file, once. That misses nothing: a task that comes
    later for any of the files has 20 others before it, and so is not among the first 20.
    """

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._first = defaultdict[str, dict[str, list[int]]](dict)  # By project and path.

    def of(self, task: Task) -> list[Overlap]:
        paths, first = sorted(paths_of(self._db, task.id)), self._first[task.project]
        if unread := [path for path in paths if path not in first]:
            asked = {"project": task.project, "paths": json.dumps(unread, ensure_ascii=False)}
            first |= json.loads(_FIRST_TO_CHANGE.value(self._db, asked))
        shared = defaultdict[int, list[str]](list)
        for path in paths:
            for other in first.get(path, ()):
                shared[other].append(path)
        shared.pop(int(task.id), None)
        return [
            Overlap(task=str(id), paths=shared[id][:_PATHS_NAMED], file_count=len(shared[id]))
            for id in sorted(shared)[:_MAX_OVERLAPS]
        ]
