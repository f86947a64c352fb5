"""Estimates a text's frequency from a sample. A bad estimate affects speed, never results."""

import sqlite3
from collections.abc import Sequence

import stringzilla  # type: ignore[import-not-found]

from shiftboss_chat.store.word_pairs import pair_marks

_ITEMS = 192
_ITEM_BYTES = 2048
_FEWEST_TRIGRAMS, _MOST_TRIGRAMS = 5, 8
# Trigrams that overlap in the query mostly occur together, so the second rules out few more items.
_OVERLAP_PENALTY = 6.0
_RARE_TRIGRAM = 1 / 20_000


class Samples:
    """Cached samples of the texts, since counting trigrams in the index is too slow."""

    def __init__(self) -> None:
        self._drawn: dict[str, tuple[int, bytes]] = {}

    def of(self, sql: sqlite3.Connection, texts: str) -> bytes:
        """Return a sample of a table, drawn anew when the table has grown by a quarter."""
        ((last,),) = sql.execute(f"SELECT coalesce(max(item), 0) FROM {texts}")
        drawn_at, sample = self._drawn.get(texts, (0, b""))
        if not drawn_at <= last <= drawn_at * 1.25:
            ((sample,),) = sql.execute(
                f"""SELECT CAST(coalesce(group_concat((
                    SELECT iif(length(text) < 50000, substr(text, 1, {_ITEM_BYTES}), '')
                    FROM {texts} WHERE item >= value LIMIT 1
                )), '') AS BLOB) FROM json_each(?)""",
                (str(list(range(1, last + 1, last // _ITEMS + 1))),),
            )
            self._drawn[texts] = last, sample
        return sample


def frequency(sample: bytes, piece: str) -> float:
    """Return a piece's occurrences per byte of the sample."""
    return int(stringzilla.count(sample, piece.encode())) / (len(sample) or 1)


def rarest_trigrams(sample: bytes, texts: Sequence[str]) -> list[str]:
    """Return a few trigrams that rule out most items, and more where they are all common."""
    unseen = 1 / (len(sample) or 1)
    trigrams = (text[at : at + 3] for text in texts for at in range(len(text) - 2))
    shares = {trigram: frequency(sample, trigram) for trigram in dict.fromkeys(trigrams)}
    for text in texts:
        for pair, mark in pair_marks(text.encode()).items():
            shares[mark] = int(stringzilla.count(sample, pair)) * unseen
    costs = {trigram: share + unseen for trigram, share in shares.items()}
    chosen: list[str] = []
    while costs and len(chosen) < _MOST_TRIGRAMS:
        best = min(costs, key=costs.__getitem__)
        chosen.append(best)
        del costs[best]
        if len(chosen) >= _FEWEST_TRIGRAMS and shares[chosen[0]] < _RARE_TRIGRAM:
            break
        for trigram in costs:
            if trigram[1:] == best[:2] or trigram[:2] == best[1:]:
                costs[trigram] *= _OVERLAP_PENALTY
    return chosen
