"""The items that a search is limited to."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest
from shiftboss_chat.store import trigrams
from shiftboss_chat.store.filters import EARLIEST, LATEST, conversation_filter, time_range
from shiftboss_chat.store.rows import require_conversation

# FTS5 looks at every term of an OR for each row, so past this many the marks cost more than they
# save.
MAX_MARKS = 64


class Scope:
    """A request's filters as SQL conditions, valid on both `items` and `index_entries`."""

    def __init__(self, db: Connection, request: SearchItemsRequest) -> None:
        self.sql = trigrams.raw(db)
        self.start, self.end = time_range(request)
        described, self._values = conversation_filter(request)
        self._values.update(start=self.start, end=self.end)
        self.within: int | None = None
        # The conditions for which `items` has an index.
        self.narrowing: list[str] = []
        # Lists of marks (see `store.trigrams`). An item in scope has one mark from each list.
        self.marks: list[list[str]] = []
        self.marks_conversations = False

        if request.conversation_id:
            self.within = require_conversation(db, request.conversation_id).key
            described.append(f"key = {self.within}")
        if described:
            self._choose_conversations(" AND ".join(described))
        if (self.start, self.end) != (EARLIEST, LATEST):
            self.narrowing.append("create_time >= :start AND create_time < :end")
        self.conditions = list(self.narrowing)
        if kinds := sorted(set(request.kinds)):
            self.conditions.append(f"kind IN ({','.join(map(str, kinds))})")
            self.marks.append([trigrams.kind_mark(kind) for kind in kinds])
        if self.sql.execute("SELECT 1 FROM erasures LIMIT 1").fetchall():
            self.conditions.append("conversation NOT IN erasures")

    def _choose_conversations(self, described: str) -> None:
        chosen = f"SELECT key AS item FROM conversations WHERE {described}"
        keys = self.keys(f"{chosen} LIMIT {MAX_MARKS + 1}")
        if 0 < len(keys) <= MAX_MARKS:
            self.marks.append([trigrams.conversation_mark(key) for key in keys])
            self.marks_conversations = True
        if len(keys) <= MAX_MARKS:
            chosen = ",".join(map(str, keys))
        self.narrowing.append(f"conversation IN ({chosen})")

    def row(self, query: str, **values: object) -> Sequence[Any]:
        """Return a query's only row. Callers aggregate, as each row costs a wait for the GIL."""
        row: Sequence[Any] = self.sql.execute(query, {**self._values, **values}).fetchall()[0]
        return row

    def keys(self, query: str, **values: object) -> list[int]:
        """Return a query's column `item`, in the query's order."""
        return numbers(self.row(f"SELECT group_concat(item) FROM ({query})", **values)[0])

    def limit(self, query: str) -> str:
        """Wrap a query so that it returns only the items in scope."""
        if not self.conditions:
            return query
        return f"""SELECT item FROM ({query}) CROSS JOIN index_entries USING (item)
            WHERE {" AND ".join(self.conditions)}"""


def numbers(concatenated: str | None) -> list[int]:
    parsed: list[int] = json.loads(f"[{concatenated or ''}]")
    return parsed
