"""Counts each reply's tokens in one conversation: the first that was imported with it."""

from shiftboss.internal.chat.v1.history_pb2 import Reply
from shiftboss_chat.importing.plans import Columns
from shiftboss_chat.importing.snapshot import Snapshot

COUNTS = ("input_tokens", "output_tokens")


class Replies:
    """One conversation's replies: those that are stored, and those of a batch."""

    def __init__(self, snapshot: Snapshot, conversation: int | None) -> None:
        self._snapshot = snapshot
        self._conversation = conversation
        self._stored = snapshot.repeated_replies(conversation) if conversation else {}
        self._added: dict[int, Columns] = {}

    def add(self, reply: Reply) -> None:
        figures = {name: getattr(reply, name) for name in COUNTS}
        self._added[reply.id] = {"id": reply.id, "repeated": False, **figures}

    def clear(self) -> None:
        self._stored, self._added = {}, {}

    def settle(self, claimed: set[int]) -> list[Columns]:
        """Return the rows to write. `claimed` has the ids in the batch's earlier conversations."""
        elsewhere = self._snapshot.counted_elsewhere(self._conversation, list(self._added))
        for id, row in self._added.items():
            row["repeated"] = id in elsewhere or id in claimed or id in self._stored
        claimed.update(id for id, row in self._added.items() if not row["repeated"])
        return list(self._added.values())

    def repeated(self, name: str) -> int:
        """Return how much of one of the history's totals is counted in other conversations."""
        rows = self._stored | {id: row for id, row in self._added.items() if row["repeated"]}
        return sum(row[name] for row in rows.values())
