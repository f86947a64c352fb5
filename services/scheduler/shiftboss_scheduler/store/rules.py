"""The standing rules of workspaces."""

from sqlalchemy import Connection, bindparam, func, insert, select, update

from shiftboss.scheduler.v1.rule_pb2 import Rule
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import RULES

_c = RULES.c
_RECORDS = select(_c.id, _c.record)
_REVISION = Prepared(select(func.max(_c.revision)).where(_c.workspace == bindparam("workspace")))


def of_workspace(db: Connection, workspace: str) -> list[Rule]:
    """Return the rules that have not been removed, oldest first."""
    standing = _RECORDS.where(_c.workspace == workspace, ~_c.removed).order_by(_c.id)
    return [_rule(*row) for row in db.execute(standing)]


def revision(db: Connection, workspace: str) -> int:
    """Return how many changes the workspace's rules have had."""
    return int(_REVISION.value(db, {"workspace": workspace}) or 0)


def made_by(db: Connection, workspace: str, request_id: str) -> Rule | None:
    made = _RECORDS.where(_c.workspace == workspace, _c.request_id == request_id)
    row = db.execute(made).first()
    return _rule(*row) if row else None


def add(db: Connection, rule: Rule, request_id: str | None) -> None:
    """Store a new rule, and give it its id."""
    row = {"workspace": rule.workspace, "request_id": request_id, **_change(db, rule, False)}
    rule.id = str(db.execute(insert(RULES), row).lastrowid)


def save(db: Connection, rule: Rule, *, removed: bool = False) -> None:
    db.execute(update(RULES).where(_c.id == int(rule.id)), _change(db, rule, removed))


def _change(db: Connection, rule: Rule, removed: bool) -> dict[str, object]:
    number = revision(db, rule.workspace) + 1
    return {"revision": number, "removed": removed, "record": rule.SerializeToString()}


def _rule(id: int, record: bytes) -> Rule:
    rule = Rule.FromString(record)
    rule.id = str(id)
    return rule
