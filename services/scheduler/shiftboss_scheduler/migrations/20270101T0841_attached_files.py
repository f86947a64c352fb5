"""Attached files, and the tasks and schedules that have them."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0841_attached_files"
down_revision = "20270101T0700_feedback"


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("received", sa.Integer, nullable=False),
        sa.Column("expire_time", sa.Integer, index=True),
    )
    op.create_table(
        "file_pieces",
        sa.Column("file_id", sa.String, sa.ForeignKey("files.id"), primary_key=True),
        sa.Column("start", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "file_uses",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("file_id", sa.String, sa.ForeignKey("files.id"), nullable=False, index=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), index=True),
        sa.Column("message_id", sa.Integer, index=True),
        sa.Column("delivered", sa.Boolean, nullable=False),
        sa.Column("schedule_id", sa.String, index=True),
    )
