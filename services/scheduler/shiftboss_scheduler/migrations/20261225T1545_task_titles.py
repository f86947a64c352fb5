"""Find tasks by their titles."""

import sqlalchemy as sa
from alembic import op

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.plain import fold

revision = "20261225T1545_task_titles"
down_revision = "20261225T1535_board"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("folded_title", sa.String, nullable=False, server_default=""))
    db = op.get_bind()
    rows = db.execute(sa.text("SELECT id, record FROM tasks"))
    if titles := [{"id": id, "title": fold(Task.FromString(record).title)} for id, record in rows]:
        db.execute(sa.text("UPDATE tasks SET folded_title = :title WHERE id = :id"), titles)
