"""Record whether a desktop is for a sandboxed task."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0315_sandboxed"
down_revision = "20261225T1500_desktops"


def upgrade() -> None:
    column = sa.Column("sandboxed", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("desktops", column)
