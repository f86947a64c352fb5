"""Keep the receipts of the latest imported batches."""

import sqlalchemy as sa
from alembic import op

revision = "20261231T2030_import_receipts"
down_revision = "20261231T2020_secrets"


def upgrade() -> None:
    op.create_table(
        "import_receipts",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("key", sa.String, nullable=False, unique=True),
        sa.Column("receipt", sa.LargeBinary, nullable=False),
    )
