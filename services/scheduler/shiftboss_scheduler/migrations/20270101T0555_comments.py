"""Comments on a task's diff, and how far the diff has been read."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0555_comments"
down_revision = "20270101T0340_needs_person"


def upgrade() -> None:
    op.create_table(
        "comments",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), nullable=False, index=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "seen",
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), primary_key=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
