"""The places that may still hold something of a deleted task."""

import sqlalchemy as sa
from alembic import op

revision = "20261231T2020_cleanups"
down_revision = "20261225T1610_editions"


def upgrade() -> None:
    op.create_table(
        "cleanups",
        sa.Column("task_id", sa.Integer, primary_key=True),
        sa.Column("place", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("errand", sa.LargeBinary, nullable=False),
        sa.Column("kept", sa.String),
    )
    # A card's history stays append-only, except that it goes with its task.
    for name in ("moves", "blocker_sets"):
        op.execute(f"DROP TRIGGER {name}_never_delete")
        op.execute(
            f"CREATE TRIGGER {name}_never_delete BEFORE delete ON {name}"
            " WHEN NOT EXISTS (SELECT 1 FROM cleanups WHERE task_id = old.task_id)"
            f" BEGIN SELECT RAISE(ABORT, '{name} is append-only'); END"
        )
