"""The tables that hold artifacts' content."""

from sqlalchemy import Index
from sqlmodel import Field

from shiftboss_chat.store.tables import Base


class PieceRow(Base, table=True):
    """A piece of content, stored once however many artifacts contain it."""

    __tablename__ = "pieces"
    __table_args__ = (Index("pieces_by_hash", "sha256", unique=True),)

    key: int = Field(primary_key=True)
    sha256: bytes
    data: bytes


class ArtifactPieceRow(Base, table=True):
    """A piece's place in an artifact. It names the item by id, since the item is stored later."""

    __tablename__ = "artifact_pieces"
    __table_args__ = (
        Index("artifact_pieces_by_place", "conversation", "item_id", "number", unique=True),
        Index("artifact_pieces_by_piece", "piece"),
    )

    key: int = Field(primary_key=True)  # Rises in the order of arrival.
    conversation: int = Field(foreign_key="conversations.key")
    item_id: str
    number: int
    piece: int = Field(foreign_key="pieces.key")
    size: int


pieces = Base.metadata.tables["pieces"]
artifact_pieces = Base.metadata.tables["artifact_pieces"]
