"""The merge queues, their entries, and the results of their checks."""

import sqlalchemy as sa
from alembic import op

revision = "20261231T2340_merges"
down_revision = "20261231T2330_repo_jobs"


def upgrade() -> None:
    op.create_table(
        "merge_queues",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("project", sa.String, nullable=False),
        sa.Column("base", sa.String, nullable=False),
        sa.Column("check_task", sa.Integer),
        sa.Column("landing_tree", sa.String, nullable=False),
        sa.Column("outcomes", sa.String, nullable=False),
        sa.UniqueConstraint("project", "base"),
    )
    op.create_table(
        "merges",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), nullable=False, unique=True),
        sa.Column("queue_id", sa.Integer, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("merges_by_queue", "merges", ["ended", "queue_id"])
    op.create_table(
        "check_results",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("queue_id", sa.Integer, nullable=False),
        sa.Column("tree", sa.String, nullable=False),
        sa.Column("command", sa.String, nullable=False),
        sa.Column("passed", sa.Boolean, nullable=False),
        sa.Column("check_task", sa.Integer, nullable=False),
    )
    op.create_index("check_results_by_tree", "check_results", ["queue_id", "tree"])
