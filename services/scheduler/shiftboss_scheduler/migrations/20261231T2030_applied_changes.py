"""Remember the idempotency keys of the latest changes."""

import sqlalchemy as sa
from alembic import op

revision = "20261231T2030_applied_changes"
down_revision = "20261231T2020_cleanups"


def upgrade() -> None:
    op.create_table(
        "applied_changes",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("key", sa.String, nullable=False, unique=True),
    )
