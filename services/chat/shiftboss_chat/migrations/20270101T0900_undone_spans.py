"""The times of a conversation's turns that rewinds have undone."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0900_undone_spans"
down_revision = "20270101T0900_replies"


def upgrade() -> None:
    op.add_column(
        "conversations", sa.Column("undone_spans", sa.String, nullable=False, server_default="")
    )
