"""Index the tasks that may need a person, and show the paused orchestrators that do."""

import sqlalchemy as sa
from alembic import op

from shiftboss.scheduler.v1 import task_pb2

revision = "20270101T0340_needs_person"
down_revision = "20270101T0235_open_requests"

_STALLED = (
    task_pb2.WAIT_CODE_TOO_LARGE,
    task_pb2.WAIT_CODE_NEEDS,
    task_pb2.WAIT_CODE_DEPENDENCY_FAILED,
    task_pb2.WAIT_CODE_TOO_LATE,
    task_pb2.WAIT_CODE_CONFLICT,
    task_pb2.WAIT_CODE_DRAINED,
    task_pb2.WAIT_CODE_NO_AGENT,
    task_pb2.WAIT_CODE_RESTORED,
)


def upgrade() -> None:
    op.create_index(
        "tasks_needing_a_person",
        "tasks",
        ["hidden", "state", "id", "wait_code", "has_request", "review_state"],
        sqlite_where=sa.text(
            f"(wait_code IN {_STALLED} OR has_request"
            f" OR state = {task_pb2.TASK_STATE_FAILED} OR review_state IS NOT NULL)"
        ),
    )
    db = op.get_bind()
    rows = db.execute(sa.text("SELECT id, record FROM tasks WHERE has_request AND hidden")).all()
    for id, record in rows:
        task = task_pb2.Task.FromString(record)
        if task.orchestrator and not task.HasField("cancel_time"):
            db.execute(sa.text("UPDATE tasks SET hidden = 0 WHERE id = :id"), {"id": id})
