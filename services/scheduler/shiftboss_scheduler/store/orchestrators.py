"""The orchestrators of workspaces, and their inboxes of pending news."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, select, update
from sqlalchemy.dialects.sqlite import insert

from shiftboss.scheduler.v1 import orchestrator_pb2, task_pb2
from shiftboss.scheduler.v1.orchestrator_pb2 import Orchestrator, OrchestratorState
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.store.tables import ORCHESTRATORS

_o = ORCHESTRATORS.c
_OF_WORKSPACE = _o.workspace == bindparam("workspace")
_GET = Prepared(select(_o.record).where(_OF_WORKSPACE))
_ALL = Prepared(select(_o.record).order_by(_o.workspace))
_INBOX = Prepared(select(_o.revision, _o.alert_id, _o.alert_time, _o.news).where(_OF_WORKSPACE))
_STATES = {
    task_pb2.TASK_STATE_STARTING: orchestrator_pb2.ORCHESTRATOR_STATE_WORKING,
    task_pb2.TASK_STATE_RUNNING: orchestrator_pb2.ORCHESTRATOR_STATE_WORKING,
    task_pb2.TASK_STATE_SUCCEEDED: orchestrator_pb2.ORCHESTRATOR_STATE_IDLE,
    task_pb2.TASK_STATE_FAILED: orchestrator_pb2.ORCHESTRATOR_STATE_FAILED,
}


@dataclass
class Inbox:
    """An orchestrator's position in the events and the alerts, and its undelivered news."""

    revision: int = 0
    alert_id: int = 0
    alert_time: int = 0
    news: str = ""


def get(db: Connection, workspace: str) -> Orchestrator | None:
    """Return a workspace's orchestrator with its current state, or None if it never had one."""
    record = _GET.value(db, {"workspace": workspace})
    return None if record is None else _decode(db, record)


def every(db: Connection) -> list[Orchestrator]:
    return [_decode(db, record) for (record,) in _ALL(db).fetchall()]


def active(db: Connection) -> list[Orchestrator]:
    return [orchestrator for orchestrator in every(db) if not is_stopped(orchestrator)]


def is_stopped(orchestrator: Orchestrator) -> bool:
    return orchestrator.state == orchestrator_pb2.ORCHESTRATOR_STATE_STOPPED


def token_id(orchestrator: Orchestrator) -> str:
    """Return the id of the only valid token. It changes with each start, and is "" once stopped."""
    started = orchestrator.start_time.ToMicroseconds()
    return "" if is_stopped(orchestrator) else f"orchestrator-{orchestrator.task}-{started}"


def save(db: Connection, orchestrator: Orchestrator) -> None:
    changed = {"task_id": int(orchestrator.task), "record": orchestrator.SerializeToString()}
    blank = {**vars(Inbox()), "offered_terms": "", "known_terms": ""}
    row = insert(ORCHESTRATORS).values(workspace=orchestrator.workspace, **changed, **blank)
    db.execute(row.on_conflict_do_update(index_elements=[_o.workspace], set_=changed))


def remove(db: Connection, workspace: str) -> None:
    db.execute(delete(ORCHESTRATORS).where(_o.workspace == workspace))


def inbox(db: Connection, workspace: str) -> Inbox:
    return Inbox(*_INBOX.row(db, {"workspace": workspace}))


def cursors(db: Connection) -> list[int]:
    return [inbox(db, orchestrator.workspace).revision for orchestrator in active(db)]


def save_inbox(db: Connection, workspace: str, changed: Inbox) -> None:
    db.execute(update(ORCHESTRATORS).where(_o.workspace == workspace).values(vars(changed)))


def offer_terms(db: Connection, workspace: str, terms: str) -> bool:
    """Record the digest of a new run's terms, and return whether the model has yet to read them."""
    mine = _o.workspace == workspace
    # If the last offer was never confirmed, it is unknown which terms the model has read.
    offered, known = db.execute(select(_o.offered_terms, _o.known_terms).where(mine)).one()
    known = known if known == offered else ""
    db.execute(update(ORCHESTRATORS).where(mine).values(offered_terms=terms, known_terms=known))
    return bool(terms != known)


def confirm_terms(db: Connection, workspace: str) -> None:
    mine = _o.workspace == workspace
    db.execute(update(ORCHESTRATORS).where(mine).values(known_terms=_o.offered_terms))


def _decode(db: Connection, record: bytes) -> Orchestrator:
    orchestrator = Orchestrator.FromString(record)
    orchestrator.state = _state_of(tasks.get(db, orchestrator.task))
    return orchestrator


def _state_of(task: Task) -> OrchestratorState.ValueType:
    """Derive an orchestrator's state from its task, so that the two cannot disagree."""
    if task.HasField("cancel_time"):
        return orchestrator_pb2.ORCHESTRATOR_STATE_STOPPED
    return _STATES.get(task.state, orchestrator_pb2.ORCHESTRATOR_STATE_WAITING)
