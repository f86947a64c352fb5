"""What an item must hold in order to match, and the index's query for that."""

from dataclasses import dataclass

from shiftboss_chat.search.rarity import rarest_trigrams


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Requirement", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Requirement", ...]


Requirement = str | AllOf | AnyOf  # A string is a case-folded text.


def index_query(requirement: Requirement, sample: bytes) -> str:
    """Return an FTS5 query that covers every item that may match, or "" if all may."""
    match requirement:
        case str():
            # FTS5 stops at a NUL.
            return " AND ".join(map(quoted, rarest_trigrams(sample, requirement.split("\0"))))
        case AllOf(parts):
            queries = dict.fromkeys(filter(None, (index_query(part, sample) for part in parts)))
            return " AND ".join(queries)
        case AnyOf(parts):
            queries = dict.fromkeys(index_query(part, sample) for part in parts)
            if "" in queries or len(queries) == 1:
                return min(queries)
            return f"({' OR '.join(queries)})"  # AND binds more tightly than OR.


def quoted(trigram: str) -> str:
    return '"' + trigram.replace('"', '""') + '"'
