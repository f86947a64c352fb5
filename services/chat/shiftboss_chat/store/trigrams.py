"""The two FTS5 trigram indexes, and the steps that update them. Each step is a short write.

An item is indexed under its key, one slice of text at a time. Each slice ends in *marks*:
artificial trigrams that encode the item's kind and conversation, so that the index can filter by
them, and its `word_pairs`. One statement handles a whole batch, so SQLite does most of the work
without holding the GIL.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from sqlalchemy import Connection

from shiftboss_chat.store.word_pairs import joined_marks

# Part of the stored format: deleting text from the index needs the same slices that were inserted.
SLICE_BYTES = 1 << 20
BATCH_BYTES = 512 << 10
BATCH_ITEMS = 1000
_TRIGRAM_BYTES = 12  # Slices overlap by this much, so each trigram is whole in one.
_MERGE_PAGES = 500
_FIRST_MARK = 0x10000


class Corpus(NamedTuple):
    """The tables of one kind of text: its folded copies, its index, and that index by trigram."""

    texts: str
    search_index: str
    trigrams: str


TEXTS = Corpus("folded_texts", "text_index", "text_trigrams")
COMMANDS = Corpus("folded_commands", "command_index", "command_trigrams")
INDEXES = (TEXTS.search_index, COMMANDS.search_index)


class PendingEntry(NamedTuple):
    """An item that is not wholly indexed."""

    item: int
    stamp: int
    slices: int
    size: int
    complete: bool


def raw(db: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, db.connection.driver_connection)


def kind_mark(kind: int) -> str:
    return "\x01\x01" + chr(_FIRST_MARK + kind)


def conversation_mark(key: int) -> str:
    return "\x02" + "".join(chr(_FIRST_MARK + part) for part in divmod(key, _FIRST_MARK))


def _document(text: str, number: str) -> str:
    """Return an SQL expression for a slice followed by its marks.

    The marks also let the slice's last two characters each start a trigram. The SQL parameter
    `slice` is the result of `_long_slice`.
    """
    cut = f"substr({text}, ({number}) * {SLICE_BYTES} + 1, {SLICE_BYTES + _TRIGRAM_BYTES})"
    return f"""
        coalesce(:slice, {cut}) || char(
            1, 1, {_FIRST_MARK} + kind,
            2, {_FIRST_MARK} + conversation / {_FIRST_MARK},
            {_FIRST_MARK} + conversation % {_FIRST_MARK}
        ) || pair_marks(coalesce(:slice, {cut}))"""


def _for_documents(db: Connection) -> sqlite3.Connection:
    """Return the connection, with the function that `_document` calls."""
    sql = raw(db)
    # Defining it again would make SQLite prepare every cached statement again.
    if "pair_marks" not in db.connection.info:
        sql.create_function("pair_marks", 1, joined_marks, deterministic=True)
        db.connection.info["pair_marks"] = True
    return sql


def _long_slice(
    sql: sqlite3.Connection, table: str, column: str, item: int, number: int
) -> bytes | None:
    """Return one slice of a text, or None if the text has only one.

    It is read as a blob, since SQL's `substr` would load the whole text for each slice.
    """
    is_long = f"SELECT 1 FROM {table} WHERE item = ? AND length({column}) > {SLICE_BYTES}"
    if not sql.execute(is_long, (item,)).fetchall():
        return None
    with sql.blobopen(table, column, item, readonly=True) as blob:
        blob.seek(min(number * SLICE_BYTES, len(blob)))
        return blob.read(SLICE_BYTES + _TRIGRAM_BYTES)


def waiting(db: Connection, after: int) -> list[PendingEntry]:
    """Return the next items, in key order, that are not fully indexed."""
    (rows,) = raw(db).execute(
        """SELECT json_group_array(json_array(item, stamp, slices, size, complete)) FROM (
            SELECT item, stamp, slices, length(text) AS size, complete
            FROM index_entries JOIN folded_texts USING (item) CROSS JOIN items ON key = item
            WHERE stamp IS NOT NULL AND item > ? ORDER BY item LIMIT ?)""",
        (after, BATCH_ITEMS),
    )
    return sorted(map(PendingEntry._make, json.loads(rows[0])))


def batch_size(sizes: Iterable[int]) -> int:
    """Return how many texts of these sizes fit in one step. A multi-slice text gets its own."""
    count = total = 0
    for size in sizes:
        total += size
        if count and total >= min(BATCH_BYTES, SLICE_BYTES):
            break
        count += 1
    return count


def add_slices(db: Connection, batch: Sequence[PendingEntry], commands: dict[int, str]) -> bool:
    """Index the next slice of each item that is unchanged. Return whether any has more."""
    sql = _for_documents(db)
    # Skip items that have a stale entry: removing that later would remove the new trigrams too.
    ((keys,),) = sql.execute(
        """SELECT json_group_array(item) FROM json_each(?) CROSS JOIN index_entries
        ON item = json_extract(value, '$[0]') AND stamp = json_extract(value, '$[1]')
            AND slices = json_extract(value, '$[2]')
        WHERE item NOT IN (SELECT item FROM stale_entries)""",
        (json.dumps([(entry.item, entry.stamp, entry.slices) for entry in batch]),),
    )
    chosen = "item IN (SELECT value FROM json_each(:keys))"
    given = {"keys": keys, "commands": json.dumps(commands, ensure_ascii=False)}
    sql.execute(
        f"""INSERT INTO folded_commands SELECT item, CAST(command AS BLOB) FROM (
            SELECT CAST(key AS INTEGER) AS item, value AS command FROM json_each(:commands)
        ) WHERE {chosen}""",
        given,
    )
    for texts, index, _ in (TEXTS, COMMANDS):
        alone = len(batch) == 1
        long = _long_slice(sql, texts, "text", batch[0].item, batch[0].slices) if alone else None
        sql.execute(
            f"""INSERT INTO {index} (rowid, text) SELECT item, {_document("text", "slices")}
            FROM index_entries JOIN {texts} USING (item) WHERE {chosen} ORDER BY item""",
            given | {"slice": long},
        )
    sql.execute(
        f"""UPDATE index_entries SET slices = slices + 1, stamp = (
            SELECT stamp FROM folded_texts LEFT JOIN folded_commands USING (item)
            WHERE item = index_entries.item AND (slices + 1) * {SLICE_BYTES}
                < max(length(folded_texts.text), coalesce(length(folded_commands.text), 0))
        ) WHERE {chosen}""",
        given,
    )
    unfinished = f"SELECT 1 FROM index_entries WHERE {chosen} AND stamp IS NOT NULL LIMIT 1"
    return bool(sql.execute(unfinished, given).fetchall())


def has_stale(db: Connection) -> bool:
    return bool(raw(db).execute("SELECT 1 FROM stale_entries LIMIT 1").fetchall())


def remove_stale(db: Connection) -> None:
    """Take the last slice of some stale entries out of the index."""
    sql = _for_documents(db)
    ((listed,),) = sql.execute(
        """SELECT json_group_array(json_array(item, slices, size)) FROM (
            SELECT item, slices, length(text) AS size FROM stale_entries ORDER BY item LIMIT ?)""",
        (BATCH_ITEMS,),
    )
    stale = sorted(json.loads(listed))
    if not stale:
        return
    count = batch_size(size for _, _, size in stale)
    last, slices, _ = stale[count - 1]
    for index, column in zip(INDEXES, ("text", "command"), strict=True):
        long = _long_slice(sql, "stale_entries", column, last, slices - 1) if count == 1 else None
        sql.execute(
            f"""INSERT INTO {index} ({index}, rowid, text)
            SELECT 'delete', item, {_document(column, "slices - 1")}
            FROM stale_entries WHERE item <= :last AND length({column}) IS NOT NULL
            ORDER BY item""",
            {"last": last, "slice": long},
        )
    sql.execute("DELETE FROM stale_entries WHERE item <= ? AND slices = 1", (last,))
    sql.execute("UPDATE stale_entries SET slices = slices - 1 WHERE item <= ?", (last,))


def merge(db: Connection, index: str) -> bool:
    """Do one step of merging an index into one segment. Return whether there was work to do."""
    sql = raw(db)
    before = sql.total_changes
    sql.execute(f"INSERT INTO {index} ({index}, rank) VALUES ('merge', {-_MERGE_PAGES})")
    return sql.total_changes - before > 1
