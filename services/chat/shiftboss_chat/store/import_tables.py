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
    # It can quote the history, so it is null for good once the source holds a conversation that
    # is deleted or is a task's. Triggers see to that.
    reader_state: str | None


class CopyRow(Base, table=True):
    """That a source holds a conversation, and the highest seq that it has met."""

    __tablename__ = "copies"
    __table_args__ = (Index("copies_by_source", "source"),)

    conversation: int = Field(primary_key=True, foreign_key="conversations.key", ondelete="CASCADE")
    source: int = Field(primary_key=True)
    reading: int
    reach: int


class PlacementRow(Base, table=True):
    """Where a source first had an item, which is what its rewinds go by."""

    __tablename__ = "placements"
    __table_args__ = ({"sqlite_with_rowid": False},)

    conversation: int = Field(primary_key=True, foreign_key="conversations.key", ondelete="CASCADE")
    source: int = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    reading: int
    position: int


class LiveConversationRow(Base, table=True):
    """An agent's conversation that is stored as a task's. It outlasts the task's, if deleted."""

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
live_conversations = Base.metadata.tables["live_conversations"]
import_receipts = Base.metadata.tables["import_receipts"]
import_settings = Base.metadata.tables["import_settings"]
