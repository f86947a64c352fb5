"""The most memory that recent runs held, by likeness."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, insert, select

from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.decide.memory import Likeness
from shiftboss_scheduler.store.tables import PEAKS

_GET = Prepared(
    select(PEAKS).where(
        (PEAKS.c.likeness == bindparam("own")) | (PEAKS.c.likeness == bindparam("family"))
    )
)
_SAVE = Prepared(insert(PEAKS).prefix_with("OR REPLACE"))


def of(db: Connection, likeness: Likeness) -> dict[str, Sequence[int]]:
    """Return the peaks of like tasks and of their family, by key."""
    rows = _GET(db, {"own": likeness.key, "family": likeness.family_key})
    return {key: json.loads(recent) for key, recent in rows}


def save(db: Connection, key: str, recent: Sequence[int]) -> None:
    _SAVE(db, {"likeness": key, "recent_bytes": json.dumps(recent)})
