"""The results of a merge queue's checks, by tree and command."""

import hashlib

from sqlalchemy import Connection, delete, func, insert, select

from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.decide.merge_batches import Verdict
from shiftboss_scheduler.store.tables import CHECK_RESULTS

_KEPT_PER_QUEUE = 1000

_c = CHECK_RESULTS.c
_RESULTS = Prepared("""
    SELECT passed, check_task FROM check_results
    WHERE queue_id = :queue_id AND tree = :tree AND command = :command ORDER BY number
""")


def add(
    db: Connection, queue_id: int, tree: str, command: str, check_task: str, *, passed: bool
) -> None:
    row = _key(queue_id, tree, command) | {"passed": passed, "check_task": int(check_task)}
    db.execute(insert(CHECK_RESULTS), row)
    own = _c.queue_id == queue_id
    old = select(_c.number).where(own).order_by(_c.number.desc()).offset(_KEPT_PER_QUEUE)
    db.execute(delete(CHECK_RESULTS).where(_c.number.in_(old)))


def verdict(db: Connection, queue_id: int, tree: str, command: str) -> Verdict:
    results = [passed for passed, _ in _RESULTS(db, _key(queue_id, tree, command))]
    return Verdict(passed=any(results), failure_count=results.count(0))


def last_check_task(db: Connection, queue_id: int, tree: str, command: str) -> int:
    return int(_RESULTS(db, _key(queue_id, tree, command)).fetchall()[-1][1])


def forget_failures(db: Connection, queue_id: int) -> None:
    db.execute(delete(CHECK_RESULTS).where(_c.queue_id == queue_id, _c.passed.is_(False)))


def forget_passes_before_failures(db: Connection, queue_id: int, tree: str) -> None:
    """Forget that a tree passed, unless it has since the first failure that is on record."""
    own = _c.queue_id == queue_id
    first = db.scalar(select(func.min(_c.number)).where(own, _c.passed.is_(False)))
    db.execute(delete(CHECK_RESULTS).where(own, _c.tree == tree, _c.number < first))


def _key(queue_id: int, tree: str, command: str) -> dict[str, object]:
    digest = hashlib.sha256(command.encode()).hexdigest()
    return {"queue_id": queue_id, "tree": tree, "command": digest}
