"""The board's ledgers of moves and blockers, and their counts. Current values are in the task."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, func, insert, or_, select

from shiftboss.scheduler.v1.board_pb2 import BlockerSet, Card, CardMove, ListCardsRequest
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE, Column
from shiftboss.scheduler.v1.pause_pb2 import Actor
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED, UNFINISHED
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros, to_timestamp
from shiftboss_scheduler.decide import board
from shiftboss_scheduler.store.tables import BLOCKER_SETS, CARD_TALLIES, MOVES, TASKS

_t, _n, _m = TASKS.c, CARD_TALLIES.c, MOVES.c
_ADD_MOVE = Prepared(insert(MOVES))
_ADD_TO_TALLY = Prepared("""
    INSERT INTO card_tallies (task_id, deferral_count, blocked_count)
    VALUES (:task_id, :deferred, :blocked)
    ON CONFLICT (task_id) DO UPDATE
    SET deferral_count = deferral_count + :deferred, blocked_count = blocked_count + :blocked
""")
_LAST_MOVE_TIME = select(_m.create_time).where(_m.task_id == _t.id).order_by(_m.id.desc()).limit(1)
_CARD = select(
    _t.record,
    func.coalesce(_n.deferral_count, 0),
    func.coalesce(_n.blocked_count, 0),
    _LAST_MOVE_TIME.scalar_subquery(),
).select_from(TASKS.outerjoin(CARD_TALLIES))
_OFTEN = select(_n.task_id).where(
    or_(_n.deferral_count >= board.CHRONIC_COUNT, _n.blocked_count >= board.CHRONIC_COUNT)
)


def move(
    db: Connection, task: Task, column: Column.ValueType, actor: Actor.ValueType, now: datetime
) -> bool:
    """Move a task's card, and return whether its column changed. The caller saves the task."""
    if column == task.column:
        return False
    row = {"id": None, "task_id": int(task.id), "actor": actor, "create_time": to_micros(now)}
    _ADD_MOVE(db, row | {"from_column": task.column, "to_column": column})
    if board.is_deferral(task.column, column):
        _ADD_TO_TALLY(db, {"task_id": int(task.id), "deferred": 1, "blocked": 0})
    task.column = column
    return True


def set_blockers(
    db: Connection, task: Task, blockers: list[str], actor: Actor.ValueType, now: datetime
) -> bool:
    """Replace a task's blockers, and return whether they changed. The caller saves the task."""
    if board.distinct_blockers(blockers).keys() == board.distinct_blockers(task.blockers).keys():
        return False
    recorded = BlockerSet(blockers=blockers, actor=actor, create_time=to_timestamp(now))
    row = {"task_id": int(task.id), "record": recorded.SerializeToString()}
    db.execute(insert(BLOCKER_SETS), row)
    if blockers:
        _ADD_TO_TALLY(db, {"task_id": int(task.id), "deferred": 0, "blocked": 1})
    task.blockers[:] = blockers
    return True


def get(db: Connection, id: str) -> Card:
    """Return the card of a task that exists, without its ledgers."""
    return _card_of(db.execute(_CARD.where(_t.id == int(id))).one())


def page(
    db: Connection,
    filters: ListCardsRequest,
    *,
    past: int | None,
    size: int,
    ended: bool | None = None,
) -> list[Card]:
    """Return cards in order: those of tasks that have `ended` or have not, or with None, all."""
    backwards = filters.newest_first
    query = _CARD.where(*_conditions(filters)).order_by(_t.id.desc() if backwards else _t.id)
    if ended is not None:
        query = query.where(_t.state.in_(ENDED if ended else UNFINISHED))
    if past is not None:
        query = query.where(_t.id < past if backwards else _t.id > past)
    return [_card_of(row) for row in db.execute(query.limit(size))]


def count(db: Connection, filters: ListCardsRequest) -> int:
    query = select(func.count()).select_from(TASKS).where(*_conditions(filters))
    return db.execute(query).scalar_one()


def chronic(db: Connection, workspace: str, limit: int) -> tuple[list[Card], int]:
    """Return the cards that are deferred or blocked most often, and the total of chronic cards."""
    filters = ListCardsRequest(workspace=workspace, chronic=True)
    worst_first = (_n.deferral_count + _n.blocked_count).desc()
    query = _CARD.where(*_conditions(filters)).order_by(worst_first, _t.id).limit(limit)
    return [_card_of(row) for row in db.execute(query)], count(db, filters)


def moves(db: Connection, id: str, past: int | None, size: int) -> Iterator[tuple[int, CardMove]]:
    """Yield rows of the ledger with their ids, newest first."""
    for row in db.execute(_newest(MOVES, id, past, size)).all():
        columns = {"from_column": row.from_column, "to_column": row.to_column}
        moved = to_timestamp(from_micros(row.create_time))
        yield row.id, CardMove(**columns, actor=row.actor, create_time=moved)


def blocker_sets(
    db: Connection, id: str, past: int | None, size: int
) -> Iterator[tuple[int, BlockerSet]]:
    for row in db.execute(_newest(BLOCKER_SETS, id, past, size)).all():
        yield row.id, BlockerSet.FromString(row.record)


def _newest(ledger: Table, id: str, past: int | None, size: int) -> Select[Any]:
    query = select(ledger).where(ledger.c.task_id == int(id)).order_by(ledger.c.id.desc())
    return (query if past is None else query.where(ledger.c.id < past)).limit(size)


def _card_of(row: Row[Any, Any, Any, Any]) -> Card:
    record, deferral_count, blocked_count, moved = row
    task = Task.FromString(record)
    return Card(
        task=task.id,
        column=task.column,
        blockers=task.blockers,
        deferral_count=deferral_count,
        blocked_count=blocked_count,
        last_move_time=None if moved is None else to_timestamp(from_micros(moved)),
        chronic=board.is_chronic(task.column, deferral_count, blocked_count),
        title=task.title,
        workspace=task.workspace,
        state=task.state,
    )


def _conditions(filters: ListCardsRequest) -> list[ColumnElement[bool]]:
    conditions = [_t.board_column == filters.column if filters.column else _t.board_column != 0]
    if filters.chronic:
        conditions += [_t.id.in_(_OFTEN.correlate(None)), _t.board_column != COLUMN_DONE]
    if filters.workspace:
        conditions.append(_t.workspace == filters.workspace)
    if not filters.show_archived:
        conditions.append(_t.hidden.is_(False))
    return conditions
