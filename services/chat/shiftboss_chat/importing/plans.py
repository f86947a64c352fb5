"""The worker's output for a batch: rows that are ready to be written."""

from dataclasses import dataclass, field
from typing import Any

Columns = dict[str, Any]


@dataclass
class ConversationPlan:
    id: str
    # The conversation's key and revision when it was planned, or None if it did not exist.
    basis: tuple[int, int] | None
    parent_id: str  # The id as the history gives it.
    new_epoch: bool
    changed: bool  # Whether readers see a change. Importing another copy of a history makes none.
    columns: Columns
    items: list[Columns]
    folded_texts: list[bytes]
    replaced_revisions: list[int]
    copies: list[Columns]
    placements: list[Columns]
    replies: list[Columns]


@dataclass
class Plan:
    sources: list[Columns] = field(default_factory=list)
    conversations: list[ConversationPlan] = field(default_factory=list)
    overtaken: bool = False
