"""The claims of unfinished tasks on desktops."""

from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, func, insert, select, update

from shiftboss.desktops.v1.desktops_pb2 import DESKTOP_STATE_RUNNING, Desktop
from shiftboss_scheduler.store.tables import DESKTOP_CLAIMS

_c = DESKTOP_CLAIMS.c


@dataclass(frozen=True)
class Claim:
    wanted: bool  # Whether the desktop should run. If not, it is stopped and kept for later.
    # The desktop as last seen since it was wanted.
    desktop: Desktop = field(default_factory=Desktop)

    @property
    def ready(self) -> bool:
        return self.wanted and self.desktop.state == DESKTOP_STATE_RUNNING


def get(db: Connection, task_id: str) -> Claim | None:
    row = db.execute(select(DESKTOP_CLAIMS).where(_c.task_id == int(task_id))).first()
    return Claim(row.wanted, Desktop.FromString(row.record)) if row else None


def all_claims(db: Connection) -> dict[str, Claim]:
    rows = db.execute(select(DESKTOP_CLAIMS).order_by(_c.turn))
    return {str(row.task_id): Claim(row.wanted, Desktop.FromString(row.record)) for row in rows}


def ask(db: Connection, task_id: str) -> None:
    """Add a claim. Claims are served in the order in which they were made, which is by rank."""
    turn = db.scalar(select(func.coalesce(func.max(_c.turn), 0))) or 0
    row = {"task_id": int(task_id), "turn": turn + 1, "wanted": True, "record": b""}
    db.execute(insert(DESKTOP_CLAIMS).prefix_with("OR REPLACE"), row)


def save(db: Connection, task_id: str, claim: Claim) -> None:
    row = {"wanted": claim.wanted, "record": claim.desktop.SerializeToString()}
    db.execute(update(DESKTOP_CLAIMS).where(_c.task_id == int(task_id)), row)


def remove(db: Connection, task_id: str) -> None:
    db.execute(delete(DESKTOP_CLAIMS).where(_c.task_id == int(task_id)))
