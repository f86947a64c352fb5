"""One queue for the pending repository operations: transfers, teardowns, pushes and deletions."""

import sqlalchemy as sa
from alembic import op

revision = "20261231T2330_repo_jobs"
down_revision = "20261231T2030_applied_changes"

_PUSH, _TEARDOWN, _DELETE = 4, 5, 10


def upgrade() -> None:
    op.create_table(
        "repo_jobs",
        sa.Column("machine", sa.String, primary_key=True),
        sa.Column("subject", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Integer, primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("due_time", sa.Integer, nullable=False),
    )
    op.execute("INSERT INTO repo_jobs SELECT machine, task_id, kind, 0, due_time FROM hauls")
    # A task has at most one of the two, and the queue drops the job that its task does not want.
    for kind in (_PUSH, _TEARDOWN):
        op.execute(
            f"INSERT INTO repo_jobs SELECT '', id, {kind}, 0, chore_time FROM tasks"
            " WHERE chore_time IS NOT NULL"
        )
    op.execute(
        f"INSERT INTO repo_jobs SELECT name, task_id, {_DELETE}, 0, 0 FROM cleanups"
        " WHERE place = 'machine' AND kept IS NULL"
    )
    op.drop_table("hauls")
    op.drop_index("tasks_by_chore_time")
    op.execute("ALTER TABLE tasks DROP COLUMN chore_time")
