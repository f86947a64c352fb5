"""The chat database. Times are microseconds since 1970."""

from sqlalchemy import Index, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from shiftboss.chat.v1.item_pb2 import ITEM_KIND_ASSISTANT

# SQLite uses a partial index only for a query that has its condition as a literal.
IS_ASSISTANT = text(f"kind = {ITEM_KIND_ASSISTANT}")


class Base(SQLModel, registry=registry()):
    pass


class ConversationRow(Base, table=True):
    __tablename__ = "conversations"
    __table_args__ = (
        Index("conversations_by_id", "id", unique=True),
        Index("conversations_by_time", "create_time"),
        Index("conversations_by_parent", "parent_conversation_id"),
    )

    key: int = Field(primary_key=True)
    id: str
    title: str
    task: str
    agent: str
    machine: str
    directory: str
    epoch: int
    item_count: int  # Also the newest item's seq.
    revision: int
    create_time: int
    update_time: int
    # A watcher whose revision is below this one has items of an earlier epoch.
    epoch_revision: int = Field(sa_column_kwargs={"server_default": "0"})
    agent_conversation_id: str = Field(sa_column_kwargs={"server_default": ""})
    parent_conversation_id: str = Field(sa_column_kwargs={"server_default": ""})
    model: str = Field(sa_column_kwargs={"server_default": ""})
    source_path: str = Field(sa_column_kwargs={"server_default": ""})
    input_tokens: int = Field(sa_column_kwargs={"server_default": "0"})
    output_tokens: int = Field(sa_column_kwargs={"server_default": "0"})
    continued_conversation_id: str = Field(sa_column_kwargs={"server_default": ""})
    workspace: str = Field(sa_column_kwargs={"server_default": ""})
    has_secrets: bool = Field(sa_column_kwargs={"server_default": "0"})
    undone_spans: str = Field(sa_column_kwargs={"server_default": ""})  # See `undoing`.


class ItemRow(Base, table=True):
    __tablename__ = "items"
    __table_args__ = (
        Index("items_by_seq", "conversation", "seq", unique=True),
        Index("items_by_id", "conversation", "id", unique=True),
        Index("items_by_revision", "conversation", "revision"),
        Index("items_by_time", "create_time"),
        Index("assistant_items", "conversation", "seq", sqlite_where=IS_ASSISTANT),
    )

    # Dense, which keeps the index and other lists of keys small.
    key: int = Field(primary_key=True)
    conversation: int = Field(foreign_key="conversations.key")
    seq: int
    id: str
    revision: int
    version: int
    kind: int
    complete: bool
    create_time: int
    # The rest of the Item, deflated. It comes last, so reading the columns above skips it.
    body: bytes


class FoldedTextRow(Base, table=True):
    """An item's readable text with its case folded, in UTF-8: what a search looks through."""

    __tablename__ = "folded_texts"

    item: int = Field(primary_key=True, foreign_key="items.key")
    text: bytes


class FoldedCommandRow(Base, table=True):
    """The case-folded command that an item ran. The indexer writes it."""

    __tablename__ = "folded_commands"

    item: int = Field(primary_key=True)
    text: bytes


class IndexEntryRow(Base, table=True):
    """How far an item is indexed, and what searches filter it by. Triggers keep it current."""

    __tablename__ = "index_entries"
    __table_args__ = (Index("waiting_entries", "item", sqlite_where=text("stamp IS NOT NULL")),)

    item: int = Field(primary_key=True)
    conversation: int
    kind: int
    create_time: int
    slices: int  # How many slices of its text the index holds.
    # A version token, replaced at each change. Null once the item is fully indexed.
    stamp: int | None


class StaleEntryRow(Base, table=True):
    """An item as it was indexed before a change. FTS5 needs the old text in order to delete it."""

    __tablename__ = "stale_entries"

    item: int = Field(primary_key=True)
    conversation: int
    kind: int
    slices: int
    command: bytes | None
    text: bytes


class DeletedConversationRow(Base, table=True):
    """A tombstone, which stops a late write or an import from recreating a conversation."""

    __tablename__ = "deleted_conversations"

    id: str = Field(primary_key=True)
    time: int


class ErasureRow(Base, table=True):
    """A conversation that is gone for readers, and whose text is still being removed."""

    __tablename__ = "erasures"

    conversation: int = Field(primary_key=True)


class BookmarkRow(Base, table=True):
    """The revision up to which another service's events have been recorded."""

    __tablename__ = "bookmarks"

    service: str = Field(primary_key=True)
    revision: int


conversations = Base.metadata.tables["conversations"]
items = Base.metadata.tables["items"]
folded_texts = Base.metadata.tables["folded_texts"]
deleted_conversations = Base.metadata.tables["deleted_conversations"]
erasures = Base.metadata.tables["erasures"]
bookmarks = Base.metadata.tables["bookmarks"]
