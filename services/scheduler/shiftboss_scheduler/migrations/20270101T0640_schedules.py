"""Schedules."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0640_schedules"
down_revision = "20270101T0555_comments"


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("wake_time", sa.Integer, index=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "schedule_inputs",
        sa.Column("id", sa.String, sa.ForeignKey("schedules.id"), primary_key=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
