"""Find the tasks that have an open request, which a paused task can have too."""

import sqlalchemy as sa
from alembic import op

from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_NEEDS_INPUT, TASK_STATE_PAUSED, Task

revision = "20270101T0235_open_requests"
down_revision = "20261231T2340_merges"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("has_request", sa.Boolean, nullable=False, server_default="0"))
    db, states = op.get_bind(), (TASK_STATE_NEEDS_INPUT, TASK_STATE_PAUSED)
    rows = db.execute(sa.text(f"SELECT id, record FROM tasks WHERE state IN {states}"))
    asking = [id for id, record in rows if Task.FromString(record).HasField("pending_approval")]
    for id in asking:
        db.execute(sa.text("UPDATE tasks SET has_request = 1 WHERE id = :id"), {"id": id})
