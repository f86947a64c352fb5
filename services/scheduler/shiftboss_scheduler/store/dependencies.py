"""Which tasks run after which."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, delete, insert, select

from shiftboss.scheduler.v1.task_pb2 import (
    TASK_STATE_CANCELLED,
    TASK_STATE_FAILED,
    TASK_STATE_QUEUED,
    TASK_STATE_SUCCEEDED,
    Task,
)
from shiftboss_common.contracts.task_states import is_merged
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.store.tables import DEPENDENCIES, TASKS

_d = DEPENDENCIES.c
_STATES = select(TASKS.c.id, TASKS.c.state).where(TASKS.c.id.in_(bindparam("ids", expanding=True)))
_FOLLOWERS = Prepared(
    select(_d.task_id).where(
        _d.after_id == bindparam("id"),
        # As a subquery, or SQLite may start from all the queued tasks.
        select(TASKS.c.state).where(TASKS.c.id == _d.task_id).scalar_subquery()
        == TASK_STATE_QUEUED,
    )
)
_AFTER = select(_d.after_id).where(_d.task_id == bindparam("id"))


def save(db: Connection, task: Task) -> None:
    if rows := [{"task_id": int(task.id), "after_id": int(id)} for id in task.after]:
        db.execute(insert(DEPENDENCIES), rows)


def clear(db: Connection, task: Task) -> None:
    db.execute(delete(DEPENDENCIES).where(_d.task_id == int(task.id)))


def states(db: Connection, ids: Iterable[str]) -> dict[str, int]:
    """Return the state of each task, and 0 for one that does not exist (yet).

    A task whose work was merged counts as succeeded, however its run ended.
    """
    found = dict.fromkeys(ids, 0)
    if found:
        rows = db.execute(_STATES, {"ids": [int(id) for id in found]})
        found.update((str(id), state) for id, state in rows)
    for id, state in found.items():
        if state in (TASK_STATE_FAILED, TASK_STATE_CANCELLED) and is_merged(tasks.get(db, id)):
            found[id] = TASK_STATE_SUCCEEDED
    return found


def queued_followers(db: Connection, id: str) -> list[int]:
    return [follower for (follower,) in _FOLLOWERS(db, {"id": int(id)})]


def followers(db: Connection, id: str) -> list[int]:
    return list(db.scalars(select(_d.task_id).where(_d.after_id == int(id))))


def after(db: Connection, id: str) -> list[str]:
    return [str(other) for other in db.scalars(_AFTER, {"id": int(id)})]
