"""Builds the hits of a page. These are the only items whose text a search decodes."""

import json
import sqlite3
from collections.abc import Iterator, Sequence

from shiftboss.chat.v1.chat_pb2 import Hit
from shiftboss_chat.search.queries import Query
from shiftboss_chat.store.commands import command_of
from shiftboss_chat.store.matching import snippet
from shiftboss_chat.store.packing import body_of
from shiftboss_common.contracts.item_text import readable_text

MAX_COMMAND_CHARACTERS = 16_000

_ROWS = """
    SELECT items.key, items.id, seq, kind, items.create_time, body,
        conversations.id, title, task, directory, agent
    FROM json_each(?) CROSS JOIN items ON items.key = value
    CROSS JOIN conversations ON conversations.key = conversation"""


def hits_for(
    sql: sqlite3.Connection,
    query: Query,
    commands_only: bool,
    keys: Sequence[int],
    counts: dict[int, int],
) -> Iterator[Hit]:
    hits = {}
    for row in sql.execute(_ROWS, (json.dumps(keys),)):
        key, id, seq, kind, micros, body, owner, title, task, directory, agent = row
        item = body_of(body)
        text = command_of(item) if commands_only else readable_text(item)
        hit = hits[key] = Hit(
            conversation_id=owner,
            item_id=id,
            seq=seq,
            count=counts[key],
            snippet=snippet(text, *query.first_match(text)),
            kind=kind,
            conversation_title=title,
            task=task,
            undone=item.undone,
            agent=agent,
            conversation_directory=directory,
        )
        hit.create_time.FromMicroseconds(micros)
        if commands_only:
            hit.command = text[:MAX_COMMAND_CHARACTERS]
            hit.command_truncated = len(text) > MAX_COMMAND_CHARACTERS
            hit.directory = item.tool.directory[:MAX_COMMAND_CHARACTERS] or directory
    return (hits[key] for key in keys)
