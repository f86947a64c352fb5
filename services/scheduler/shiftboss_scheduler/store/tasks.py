"""Tasks, and their inputs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from shiftboss.scheduler.v1.column_pb2 import COLUMN_NOW
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import (
    TASK_STATE_FAILED,
    TASK_STATE_QUEUED,
    WAIT_CODE_AFTER_ANY,
    Priority,
    Task,
    TaskState,
    WaitCode,
)
from shiftboss_common.contracts.task_secrets import mask_fields, mask_inputs, masker_of
from shiftboss_common.contracts.task_states import (
    ENDED,
    STALLED_WAITS,
    UNFINISHED,
    awaits_review,
    is_archived,
)
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.errors import NotFound
from shiftboss_common.text.plain import fold
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.decide.model import Waiter
from shiftboss_scheduler.store.tables import (
    DEPENDENCIES,
    INPUTS,
    MAY_NEED_A_PERSON,
    MERGES,
    ORCHESTRATORS,
    REQUESTS,
    TASKS,
)

PROMPT_PREVIEW_CHARACTERS = 1000
ID = re.compile("[1-9][0-9]{0,17}")

_t = TASKS.c
_ROW = select(_t.record, _t.wait_code, _t.lane)
_GET = Prepared(_ROW.where(_t.id == bindparam("id")))
_LAST_ID = Prepared("SELECT seq FROM sqlite_sequence WHERE name = 'tasks'")
_SAVED: dict[str, Any] = {
    column.name: bindparam(column.name) for column in _t if column is not _t.id
}
_INSERT = Prepared(insert(TASKS).values(id=bindparam("task_id"), **_SAVED))
_UPDATE = Prepared(update(TASKS).where(_t.id == bindparam("task_id")).values(_SAVED))
_INSERT_INPUTS = Prepared(insert(INPUTS).prefix_with("OR REPLACE"))
_GET_INPUTS = Prepared(select(INPUTS.c.record).where(INPUTS.c.task_id == bindparam("id")))
_GET_REQUEST = select(REQUESTS).where(REQUESTS.c.id == bindparam("id"))
_OF_ORCHESTRATOR = _t.id.in_(select(ORCHESTRATORS.c.task_id))
# Keyed by whether to show archived tasks, and whether to show orchestrators' tasks.
_SHOWN: dict[tuple[bool, bool], list[ColumnElement[bool]]] = {
    (False, False): [_t.hidden.is_(False)],
    (False, True): [_t.hidden.is_(False) | _OF_ORCHESTRATOR],
    (True, False): [_t.hidden.is_(False) | ~_OF_ORCHESTRATOR],
    (True, True): [],
}
_QUEUED = _t.state == TASK_STATE_QUEUED
_IN_MERGE_QUEUE = _t.id.in_(select(MERGES.c.task_id).where(MERGES.c.ended.is_(False)))
# A failure, or work to review, needs nobody while it is in the merge queue.
_NEEDS_A_PERSON = and_(
    MAY_NEED_A_PERSON, _t.wait_code.in_(STALLED_WAITS) | _t.has_request | ~_IN_MERGE_QUEUE
)
_QUEUED_SPAN = Prepared(
    select(
        select(func.max(_t.id)).where(_QUEUED).scalar_subquery()
        - select(func.min(_t.id)).where(_QUEUED).scalar_subquery()
        + 1
    )
)
_NEXT_WAKE = Prepared(select(func.min(_t.wake_time)).where(_t.wake_time.is_not(None)))
_DUE = _ROW.where(_t.wake_time <= bindparam("now")).order_by(_t.wake_time)
_AFTER_ANY = Prepared(f"""
    SELECT priority, min(queue_time), id FROM tasks
    WHERE wait_code = {WAIT_CODE_AFTER_ANY} AND workspace = :workspace GROUP BY priority
""")


@dataclass
class Stored:
    task: Task
    lane: str | None


@dataclass(frozen=True)
class Place:
    """The columns by which the queue's queries find a task."""

    lane: str | None = None
    likeness: str | None = None
    wake_time: datetime | None = None


def number_of(id: str) -> int:
    if not ID.fullmatch(id):
        raise no_task(id)
    return int(id)


def get(db: Connection, id: str | int) -> Task:
    return get_stored(db, str(id)).task


def find(db: Connection, id: str | int) -> Task | None:
    """Return the task with an id that the scheduler has stored, or None if it was deleted."""
    row = _GET.row(db, {"id": int(id)})
    return decode(*row[:2]) if row else None


def get_stored(db: Connection, id: str) -> Stored:
    row = _GET.row(db, {"id": number_of(id)})
    if row is None:
        raise _deleted(id) if was_deleted(db, id) else no_task(id)
    record, wait_code, lane = row
    return Stored(decode(record, wait_code), lane)


def exists(db: Connection, id: str) -> bool:
    return bool(ID.fullmatch(id)) and _GET.row(db, {"id": int(id)}) is not None


def was_deleted(db: Connection, id: str) -> bool:
    """Return whether the task was deleted. Ids are consecutive, so only a deletion leaves a gap."""
    return bool(ID.fullmatch(id)) and int(id) <= last_id(db) and not exists(db, id)


def remove(db: Connection, id: str) -> None:
    """Delete a task's row and the rows that refer to it, but not its events.

    Its request ids stay, so that a repeated request does not create it again.
    """
    for table in reversed(TASKS.metadata.sorted_tables):
        refers = any(key.references(TASKS) for key in table.foreign_keys)
        if refers or table is DEPENDENCIES:
            db.execute(delete(table).where(table.c.task_id == int(id)))
    db.execute(delete(TASKS).where(_t.id == int(id)))


def mentioning(db: Connection, text: str) -> list[int]:
    """Return the ids of the tasks that have this text in any field."""
    return list(db.scalars(select(_t.id).where(func.instr(_t.record, text.encode()) > 0)))


def with_inputs(db: Connection, task: Task) -> Task:
    """Return a copy that has its whole prompt, and its secrets."""
    whole = Task()
    whole.CopyFrom(task)
    whole.MergeFromString(_GET_INPUTS.value(db, {"id": int(task.id)}))
    whole.prompt_truncated = False
    return whole


def split_inputs(task: Task) -> Task:
    """Move the prompt and the secrets into the returned inputs, leaving only what lists show."""
    inputs = Task(prompt=task.prompt, env=task.env, submitter_path=task.submitter_path)
    masker, check = masker_of(task), task.check
    inputs.secrets[:] = masker.secrets
    task.has_secrets = bool(masker.secrets)
    mask_inputs(task, masker)
    mask_fields(task, masker, ["title"])
    if task.check != check:
        inputs.check = check
    task.prompt_truncated = len(task.prompt) > PROMPT_PREVIEW_CHARACTERS
    task.prompt = task.prompt[:PROMPT_PREVIEW_CHARACTERS]
    task.env_names[:] = sorted(task.env)
    task.ClearField("env")
    task.ClearField("secrets")
    task.ClearField("submitter_path")
    return inputs


def save_inputs(db: Connection, id: str, inputs: Task) -> None:
    _INSERT_INPUTS(db, {"task_id": int(id), "record": inputs.SerializeToString()})


def last_id(db: Connection) -> int:
    return int(_LAST_ID.value(db) or 0)


def save(db: Connection, task: Task, place: Place, *, new: bool = False) -> None:
    row = {
        "task_id": int(task.id),
        "state": task.state,
        "wait_code": task.wait_code,
        "lane": place.lane,
        "likeness": place.likeness,
        "queue_time": task.queue_time.ToMicroseconds(),
        "wake_time": place.wake_time and to_micros(place.wake_time),
        "priority": task.priority,
        "workspace": task.workspace,
        "project": task.project,
        "agent": task.agent,
        "record": task.SerializeToString(),
        "hidden": _is_hidden(task),
        "review_state": task.changes.review_state if awaits_review(task) else None,
        "parent_id": int(task.parent_task) if task.parent_task else None,
        "folded_title": fold(task.title),
        "board_column": task.column,
        "has_request": task.HasField("pending_approval"),
    }
    (_INSERT if new else _UPDATE)(db, row)


def _is_hidden(task: Task) -> bool:
    if task.orchestrator:
        needs_a_person = task.HasField("pending_approval") or task.state == TASK_STATE_FAILED
        return task.HasField("cancel_time") or not needs_a_person
    return is_archived(task) and not (task.teardown.problem or task.kept_worktrees)


def children_of(db: Connection, id: str) -> list[Task]:
    return _where(db, _t.parent_id == int(id))


def based_on(db: Connection, project: str, branch: str) -> list[Task]:
    # The base has no column, so find the records that contain the branch's name, and filter them.
    named = _where(db, (_t.project == project) & (func.instr(_t.record, branch.encode()) > 0))
    return [task for task in named if task.base == branch]


def ids_for_request(db: Connection, request_id: str | None) -> list[str]:
    row = db.execute(_GET_REQUEST, {"id": request_id}).first() if request_id else None
    return [str(row.first_task_id + n) for n in range(row.task_count)] if row else []


def remember_request(db: Connection, request_id: str, ids: Sequence[str]) -> None:
    row = {"id": request_id, "first_task_id": int(ids[0]), "task_count": len(ids)}
    db.execute(insert(REQUESTS), row)


def next_wake_time(db: Connection) -> datetime | None:
    micros = _NEXT_WAKE.value(db)
    return None if micros is None else from_micros(micros)


def due(db: Connection, now: datetime) -> list[Task]:
    return [decode(row.record, row.wait_code) for row in db.execute(_DUE, {"now": to_micros(now)})]


def after_any_heads(db: Connection, workspace: str) -> list[tuple[Priority.ValueType, Waiter]]:
    """Return the oldest task of each priority that waits for any task of a workspace to end."""
    rows = _AFTER_ANY(db, {"workspace": workspace})
    return [(priority, Waiter(id, from_micros(time))) for priority, time, id in rows]


def more_queued_than(db: Connection, limit: int) -> bool:
    # Counting a long queue is slow, and the range of its ids is nearly always enough to answer.
    span = _QUEUED_SPAN.value(db) or 0
    return span > limit and count(db, ListTasksRequest(states=[TASK_STATE_QUEUED])) > limit


def count(db: Connection, filters: ListTasksRequest) -> int:
    query = select(func.count()).select_from(TASKS).where(*_conditions(filters))
    return db.execute(query).scalar_one()


def page(db: Connection, filters: ListTasksRequest, *, past: int | None, size: int) -> list[Stored]:
    backwards = filters.newest_first
    query = _ROW.where(*_conditions(filters)).order_by(_t.id.desc() if backwards else _t.id)
    if past is not None:
        query = query.where(_t.id < past if backwards else _t.id > past)
    rows = db.execute(query.limit(size))
    return [Stored(decode(row.record, row.wait_code), row.lane) for row in rows]


def held(db: Connection, filters: ListTasksRequest, size: int) -> list[int]:
    """Return the ids of the oldest tasks that are in no lane."""
    query = select(_t.id).where(*_conditions(filters), _t.lane.is_(None))
    return list(db.scalars(query.order_by(_t.id).limit(size)))


def sample(
    db: Connection, filters: ListTasksRequest, wait_codes: Collection[int], size: int
) -> tuple[list[Stored], int]:
    """Return the first tasks that have one of the codes, if any are given, and how many do."""
    conditions = [*_conditions(filters), *([_t.wait_code.in_(wait_codes)] if wait_codes else [])]
    first = _ROW.where(*conditions).order_by(_t.id.desc() if filters.newest_first else _t.id)
    rows = db.execute(first.limit(size))
    found = [Stored(decode(row.record, row.wait_code), row.lane) for row in rows]
    return found, db.execute(select(func.count()).where(*conditions)).scalar_one()


def ended_without_branch(db: Connection, filters: ListTasksRequest, size: int) -> list[Task]:
    """Return the latest tasks that have ended and await no review, and whose card is not done."""
    open_card = _t.board_column == COLUMN_NOW, _t.state.in_(ENDED), _t.review_state.is_(None)
    query = _ROW.where(*_conditions(filters), *open_card).order_by(_t.id.desc()).limit(size)
    return [decode(row.record, row.wait_code) for row in db.execute(query)]


def in_states(db: Connection, states: Collection[TaskState.ValueType]) -> list[Task]:
    return _where(db, _t.state.in_(states))


def unfinished(db: Connection) -> list[Task]:
    return in_states(db, UNFINISHED)


def _where(db: Connection, condition: ColumnElement[bool]) -> list[Task]:
    # Sorted here, or SQLite may walk all tasks by id and not use the condition's index.
    found = (decode(row.record, row.wait_code) for row in db.execute(_ROW.where(condition)))
    return sorted(found, key=lambda task: int(task.id))


def decode(record: bytes, wait_code: WaitCode.ValueType) -> Task:
    task = Task.FromString(record)
    task.wait_code = wait_code
    return task


def no_task(id: str) -> NotFound:
    return NotFound(
        f'There is no task "{id}"; `shiftboss ps --all` lists the ids.', reason="TASK_NOT_FOUND"
    )


def _deleted(id: str) -> NotFound:
    return NotFound(
        f"Task {id} was deleted; `shiftboss ps --all` lists those that are left.",
        reason="TASK_DELETED",
    )


def _conditions(filters: ListTasksRequest) -> list[ColumnElement[bool]]:
    names = [name for name in ("workspace", "project", "agent") if getattr(filters, name)]
    states = [_t.state.in_(set(filters.states))] if filters.states else []
    shown = _SHOWN[filters.show_archived, filters.show_orchestrators]
    titled = [_t.folded_title == fold(filters.title)] if filters.title else []
    if filters.title_contains:
        titled.append(func.instr(_t.folded_title, fold(filters.title_contains)) > 0)
    ids = [_t.id.in_([number_of(id) for id in filters.ids])] if filters.ids else []
    equal = [_t[name] == getattr(filters, name) for name in names]
    needy = [_NEEDS_A_PERSON] if filters.needs_person else []
    return [*states, *shown, *titled, *ids, *equal, *needy]
