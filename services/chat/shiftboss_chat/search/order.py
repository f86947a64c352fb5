"""Orders results newest first: by seq within a conversation, and by time, id and key across them.

These values never change, so a page token stays valid while items are added and removed.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from shiftboss_chat.search.scope import Scope, numbers
from shiftboss_chat.store.filters import LATEST

RUN_ITEMS = 64


class Order(Protocol):
    """The items after a page token's position."""

    def newest(self, count: int) -> list[int]:
        """Take at least the newest `count` items, and return those in scope, in any order."""

    def runs(self, keys: Sequence[int]) -> Iterator[list[int]]:
        """Sort the given items that come after the position, and yield them in small batches."""


class BySeq:
    """Orders one conversation's items. Items are only appended, so keys rise with seqs."""

    POSITION = (int,)

    def __init__(self, scope: Scope, after: Sequence[Any] | None) -> None:
        self._scope = scope
        self._older = f"""SELECT key AS item FROM items WHERE conversation = {scope.within}
            AND seq < {after[0] if after else LATEST} ORDER BY seq DESC"""

    def newest(self, count: int) -> list[int]:
        return self._scope.keys(self._scope.limit(f"{self._older} LIMIT {count}"))

    def runs(self, keys: Sequence[int]) -> Iterator[list[int]]:
        first = max(self._scope.keys(f"{self._older} LIMIT 1"), default=0)
        older = sorted((key for key in keys if key <= first), reverse=True)
        for start in range(0, len(older), RUN_ITEMS):
            yield older[start : start + RUN_ITEMS]


class ByTime:
    POSITION = (int, str, int)

    def __init__(self, scope: Scope, after: Sequence[Any] | None) -> None:
        self._scope = scope
        self._after: dict[str, Any] = dict(
            zip(("time", "id", "key"), after or (LATEST, "", 0), strict=True)
        )

    def newest(self, count: int) -> list[int]:
        # Items with equal times are included all or none, since only their ids order them.
        query = f"""SELECT key AS item FROM items WHERE create_time <= :top
            AND create_time >= coalesce((
                SELECT create_time FROM items WHERE create_time BETWEEN :start AND :top
                ORDER BY create_time DESC LIMIT 1 OFFSET {count}), :start)"""
        top = min(self._after["time"], self._scope.end)
        return self._scope.keys(self._scope.limit(query), top=top)

    def runs(self, keys: Sequence[int]) -> Iterator[list[int]]:
        if len(keys) <= RUN_ITEMS:
            yield self._exactly(keys)
            return
        # Rows of `items` are wide and slow to read, so sort by the times in `index_entries`, and
        # use `items` only for the exact order within each batch.
        times, found = self._scope.row(
            """SELECT group_concat(create_time), group_concat(item)
            FROM json_each(:keys) CROSS JOIN index_entries ON item = value
            WHERE create_time <= :time""",
            keys=json.dumps(keys),
            time=self._after["time"],
        )
        run: list[int] = []
        last_time = None
        for time, key in sorted(zip(numbers(times), numbers(found), strict=True), reverse=True):
            if len(run) >= RUN_ITEMS and time != last_time:
                yield self._exactly(run)
                run = []
            run.append(key)
            last_time = time
        yield self._exactly(run)

    def _exactly(self, keys: Sequence[int]) -> list[int]:
        return self._scope.keys(
            """SELECT items.key AS item FROM json_each(:keys) CROSS JOIN items ON items.key = value
            WHERE (create_time, items.id, items.key) < (:time, :id, :key)
            ORDER BY create_time DESC, items.id DESC, items.key DESC LIMIT -1""",
            keys=json.dumps(keys),
            **self._after,
        )
