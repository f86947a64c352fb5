"""The worker's read-only queries of the chat database.

They are plain SQL, since loading the table classes would add a second to every import.
"""

import json
import sqlite3
from typing import Any, cast

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.histories.changes import own_id_in
from shiftboss_chat.store.packing import unpacked

_ITEMS = "SELECT body, id, seq, revision, complete, create_time FROM items WHERE conversation = ?"


class Snapshot:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.row_factory = sqlite3.Row

    def source(self, machine: str, path: bytes, part: str) -> sqlite3.Row | None:
        query = "SELECT key, version FROM sources WHERE machine = ? AND path = ? AND part = ?"
        return self._row(query, machine, path, part)

    def last_source_key(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(key), 0) FROM sources").fetchone()[0])

    def is_unwanted(self, conversation_id: str) -> bool:
        """Return whether a conversation was deleted, or is stored live as a task's."""
        query = (
            "SELECT 1 FROM deleted_conversations WHERE id = ?"
            " UNION ALL SELECT 1 FROM live_conversations WHERE own_id = ?"
        )
        return self._row(query, conversation_id, own_id_in(conversation_id)) is not None

    def conversation(self, conversation_id: str) -> sqlite3.Row | None:
        return self._row("SELECT * FROM conversations WHERE id = ?", conversation_id)

    def item(self, conversation: int, item_id: str) -> Item | None:
        row = self._row(f"{_ITEMS} AND id = ?", conversation, item_id)
        return unpacked(*row) if row else None

    def item_at(self, conversation: int, seq: int) -> Item | None:
        row = self._row(f"{_ITEMS} AND seq = ?", conversation, seq)
        return unpacked(*row) if row else None

    def copy(self, conversation: int, source: int) -> sqlite3.Row | None:
        query = "SELECT reading, reach FROM copies WHERE conversation = ? AND source = ?"
        return self._row(query, conversation, source)

    def conversations_in(self, source: int, reading: int) -> list[str]:
        query = (
            "SELECT id FROM copies JOIN conversations ON key = conversation"
            " WHERE source = ? AND reading = ? AND key NOT IN (SELECT conversation FROM erasures)"
        )
        return [row[0] for row in self._db.execute(query, (source, reading))]

    def placements(self, conversation: int, source: int) -> dict[int, tuple[int, int]]:
        """Return the reading and the position for each seq."""
        query = "SELECT seq, reading, position FROM placements WHERE conversation=? AND source=?"
        return {row[0]: (row[1], row[2]) for row in self._db.execute(query, (conversation, source))}

    def repeated_replies(self, conversation: int) -> dict[int, dict[str, Any]]:
        query = "SELECT * FROM replies WHERE conversation = ? AND repeated"
        return {row["id"]: dict(row) for row in self._db.execute(query, (conversation,))}

    def counted_elsewhere(self, conversation: int | None, reply_ids: list[int]) -> set[int]:
        query = (
            "SELECT id FROM replies WHERE id IN (SELECT value FROM json_each(?))"
            " AND NOT repeated AND conversation IS NOT ?"
        )
        return {row[0] for row in self._db.execute(query, (json.dumps(reply_ids), conversation))}

    def _row(self, query: str, *parameters: Any) -> sqlite3.Row | None:
        return cast(sqlite3.Row | None, self._db.execute(query, parameters).fetchone())
