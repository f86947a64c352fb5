"""The tables that only imports use."""

from sqlalchemy import Index
from sqlmodel import Field

from shiftboss_chat.store.tables import Base


class SourceRow(Base, table=True):
    """A file, or one conversation of a database, and how far it has been imported."""

    __tablename__ = "sources"
    __table_args__ = (Index("sources_by_path", "machine", "path", "part", unique=True),)

    key: int = Field(primary_key=True)
    machine: str
    path: bytes
    part: str
    version: int
    checkpoint: bytes
    # The state can quote the history, so triggers set it to null permanently once the source holds
    # a conversation that is deleted or is a task's.
    reader_state: str | None


class CopyRow(Base, table=True):
    """Records that a source holds a conversation, and the highest seq that the source contains."""

    __tablename__ = "copies"
    __table_args__ = (Index("copies_by_source", "source"),)

    conversation: int = Field(primary_key=True, foreign_key="conversations.key", ondelete="CASCADE")
    source: int = Field(primary_key=True)
    reading: int
    reach: int


class PlacementRow(Base, table=True):
    """The position at which a source first had an item. Rewinds select items by it."""

    __tablename__ = "placements"
    __table_args__ = ({"sqlite_with_rowid": False},)

    conversation: int = Field(primary_key=True, foreign_key="conversations.key", ondelete="CASCADE")
    source: int = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    reading: int
    position: int


class ReplyRow(Base, table=True):
    """A model's reply in a conversation. If it is `repeated`, its tokens count in another."""

    __tablename__ = "replies"
    __table_args__ = (Index("replies_by_id", "id"), {"sqlite_with_rowid": False})

    conversation: int = Field(primary_key=True, foreign_key="conversations.key", ondelete="CASCADE")
    id: int = Field(primary_key=True)
    repeated: bool
    input_tokens: int
    output_tokens: int


class LiveConversationRow(Base, table=True):
    """An agent's conversation that is stored as a task's. The row survives that one's deletion."""

    __tablename__ = "live_conversations"

    own_id: str = Field(primary_key=True)
    conversation_id: str


class ImportSettingsRow(Base, table=True):
    __tablename__ = "import_settings"

    key: int = Field(primary_key=True)
    settings: bytes


class ImportReceiptRow(Base, table=True):
    __tablename__ = "import_receipts"

    seq: int = Field(primary_key=True)
    key: str = Field(unique=True)
    receipt: bytes


sources = Base.metadata.tables["sources"]
copies = Base.metadata.tables["copies"]
placements = Base.metadata.tables["placements"]
replies = Base.metadata.tables["replies"]
live_conversations = Base.metadata.tables["live_conversations"]
import_receipts = Base.metadata.tables["import_receipts"]
import_settings = Base.metadata.tables["import_settings"]
