"""Record imported replies, so that one which a fork repeats is counted once."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0900_replies"
down_revision = "20270101T0840_artifact_contents"


def upgrade() -> None:
    conversation = sa.ForeignKey("conversations.key", ondelete="CASCADE")
    op.create_table(
        "replies",
        sa.Column("conversation", sa.Integer, conversation, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("repeated", sa.Boolean, nullable=False),
        sa.Column("input_tokens", sa.Integer, nullable=False),
        sa.Column("output_tokens", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("replies_by_id", "replies", ["id"])
