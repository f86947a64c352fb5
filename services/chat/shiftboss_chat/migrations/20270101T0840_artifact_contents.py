"""Keep the content of artifacts."""

import sqlalchemy as sa
from alembic import op

revision = "20270101T0840_artifact_contents"
down_revision = "20261231T2030_import_receipts"


def upgrade() -> None:
    op.create_table(
        "pieces",
        sa.Column("key", sa.Integer, primary_key=True),
        sa.Column("sha256", sa.LargeBinary, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index("pieces_by_hash", "pieces", ["sha256"], unique=True)
    op.create_table(
        "artifact_pieces",
        sa.Column("key", sa.Integer, primary_key=True),
        sa.Column("conversation", sa.Integer, sa.ForeignKey("conversations.key"), nullable=False),
        sa.Column("item_id", sa.String, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("piece", sa.Integer, sa.ForeignKey("pieces.key"), nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
    )
    place = ["conversation", "item_id", "number"]
    op.create_index("artifact_pieces_by_place", "artifact_pieces", place, unique=True)
    op.create_index("artifact_pieces_by_piece", "artifact_pieces", ["piece"])
