"""The turns of tasks that have a worktree, and their rewinds."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0900_turns"
down_revision = "20270101T0846_usage_reports"


def upgrade() -> None:
    op.create_table(
        "turns",
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
