"""A caller's changes to a card. The scheduler's automatic moves are in `saving`."""

from collections.abc import Iterable

from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.board_pb2 import Card, EditBlockersRequest, UpdateCardRequest
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss.scheduler.v1.pause_pb2 import Actor
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_auxiliary, is_reviewer
from shiftboss_common.errors import InvalidArgument, NotFound
from shiftboss_common.rpc.etags import check_etag
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_common.text.plain import listing, plain
from shiftboss_scheduler.change import saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.board import distinct_blockers
from shiftboss_scheduler.store import cards, tasks
from shiftboss_scheduler.validate import secret_values

_MAX_BLOCKERS = 20
_MAX_BLOCKER_CHARACTERS = 200
_TO_SPACES = str.maketrans("\n\t", "  ")


def task_with_card(tx: Transaction, id: str) -> Task:
    task = tasks.get(tx.db, id)
    if task.orchestrator or is_auxiliary(task):
        what = "an orchestrator" if task.orchestrator else "a check of the merge queue"
        what = "a reviewer" if is_reviewer(task) else what
        raise NotFound(
            f"Task {id} is {what}, which has no card; `shiftboss board` lists the cards.",
            reason="CARD_NOT_FOUND",
        )
    return task


def update(tx: Transaction, request: UpdateCardRequest, actor: Actor.ValueType) -> None:
    sent, names = request.card, masked_fields(request.card, request.update_mask)
    task = task_with_card(tx, sent.task)
    check_etag(sent.etag, cards.get(tx.db, task.id), f"The card of task {task.id}")
    if "column" in names and not sent.column:
        raise InvalidArgument(f"A card needs a column; use {listing(Column.keys()[1:], 'or')}.")
    column = sent.column if "column" in names else task.column
    given = map(secret_values.masker_for(tx.db, task).mask, sent.blockers)
    blockers = _checked(given) if "blockers" in names else list(task.blockers)
    moved = cards.move(tx.db, task, column, actor, tx.now)
    if cards.set_blockers(tx.db, task, blockers, actor, tx.now) or moved:
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)


def edit_blockers(tx: Transaction, request: EditBlockersRequest, actor: Actor.ValueType) -> None:
    removed = distinct_blockers(request.remove)
    present = distinct_blockers(task_with_card(tx, request.task).blockers)
    kept = [text for key, text in present.items() if key not in removed]
    card = Card(task=request.task, blockers=[*kept, *request.add])
    update(tx, UpdateCardRequest(card=card, update_mask=FieldMask(paths=["blockers"])), actor)


def _checked(sent: Iterable[str]) -> list[str]:
    texts = list(distinct_blockers(plain(text).translate(_TO_SPACES) for text in sent).values())
    if len(texts) > _MAX_BLOCKERS:
        raise InvalidArgument(f"A card has at most {_MAX_BLOCKERS} blockers; join some.")
    if any(len(text) > _MAX_BLOCKER_CHARACTERS for text in texts):
        raise InvalidArgument(
            f"A blocker is over {_MAX_BLOCKER_CHARACTERS} characters; shorten it."
        )
    return texts
