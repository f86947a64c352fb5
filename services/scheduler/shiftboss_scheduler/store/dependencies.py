"""Which tasks run after which."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, delete, insert, select

from shiftboss.scheduler.v1.task_pb2 import (
    TASK_STATE_CANCELLED,
    TASK_STATE_FAILED,
    TASK_STATE_QUEUED,
    TASK_STATE_RUNNING,
    TASK_STATE_SUCCEEDED,
    Task,
)
from shiftboss_common.contracts.task_states import ENDED, awaits_verdict, is_archived, is_merged
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.decide.holds import NO_ATTEMPT_LEFT, UNCHOSEN
from shiftboss_scheduler.store import attempts, tasks
from shiftboss_scheduler.store.tables import DEPENDENCIES, TASKS

_d = DEPENDENCIES.c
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
    """Return each task's state as those that run after it see it, or 0 if it does not exist yet."""
    return {id: _state(db, task) if (task := tasks.find(db, id)) else 0 for id in ids}


def _state(db: Connection, task: Task) -> int:
    if is_merged(task) and task.state in ENDED:  # However its run ended.
        return TASK_STATE_SUCCEEDED
    if task.attempts.tasks and attempts.chosen(db, task) != task:
        left = [one for one in (task, *attempts.others(db, task)) if not is_archived(one)]
        has_hope = any(one.state not in (TASK_STATE_FAILED, TASK_STATE_CANCELLED) for one in left)
        return UNCHOSEN if has_hope else NO_ATTEMPT_LEFT
    # Its work may change for as long as a reviewer can send it back, or a rewind is under way.
    return TASK_STATE_RUNNING if awaits_verdict(task) or task.rewind.pending else task.state


def queued_followers(db: Connection, id: str) -> list[int]:
    return [follower for (follower,) in _FOLLOWERS(db, {"id": int(id)})]


def followers(db: Connection, id: str) -> list[int]:
    return list(db.scalars(select(_d.task_id).where(_d.after_id == int(id))))


def after(db: Connection, id: str) -> list[str]:
    return [str(other) for other in db.scalars(_AFTER, {"id": int(id)})]
