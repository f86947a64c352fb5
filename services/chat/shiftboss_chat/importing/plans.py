"""What the worker makes of a batch: rows that are ready to be written."""

from dataclasses import dataclass, field
from typing import Any

Columns = dict[str, Any]


@dataclass
class ConversationPlan:
    id: str
    # The key and the revision that it was planned on, or None if there was no such conversation.
    basis: tuple[int, int] | None
    parent_id: str  # As the history names it.
    new_epoch: bool
    changed: bool  # For a reader, which another copy of the same history does not bring about.
    columns: Columns
    items: list[Columns]
    folded_texts: list[bytes]
    replaced_revisions: list[int]
    copies: list[Columns]
    placements: list[Columns]


@dataclass
class Plan:
    sources: list[Columns] = field(default_factory=list)
    conversations: list[ConversationPlan] = field(default_factory=list)
    overtaken: bool = False
