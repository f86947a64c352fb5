"""Note which conversations are of tasks that have secrets."""

import sqlalchemy as sa
from alembic import op

revision = "20261231T2020_secrets"
down_revision = "20261225T1546_workspaces"


def upgrade() -> None:
    op.add_column(
        "conversations", sa.Column("has_secrets", sa.Boolean, nullable=False, server_default="0")
    )
