"""What a followed task has dealt with on its pull request."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0700_feedback"
down_revision = "20270101T0641_sources"


def upgrade() -> None:
    op.create_table(
        "feedback",
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), primary_key=True),
        sa.Column("record", sa.String, nullable=False),
    )
