"""Extracts the shell commands that items ran."""

import json
import zlib
from collections.abc import Sequence

from sqlalchemy import Connection

from shiftboss.chat.v1.item_pb2 import ITEM_KIND_TOOL, ITEM_KIND_USER, Item
from shiftboss_chat.store.trigrams import raw
from shiftboss_common.text.plain import fold, plain

_CANDIDATES = f"""
    SELECT items.key, body FROM json_each(?) CROSS JOIN items ON items.key = value
    WHERE kind = {ITEM_KIND_TOOL} OR kind = {ITEM_KIND_USER}
        AND (SELECT agent FROM conversations WHERE conversations.key = conversation) = 'shell'"""


def command_of(item: Item) -> str:
    """Return the command of a tool call, or of a user item that is known to be a shell task's."""
    return plain(item.tool.command or item.user.text)


def folded_commands_of(db: Connection, keys: Sequence[int]) -> dict[int, str]:
    """Read the commands of these items from their bodies."""
    return {
        key: fold(command)
        for key, body in raw(db).execute(_CANDIDATES, (json.dumps(keys),))
        if (command := command_of(Item.FromString(zlib.decompress(body))))
    }
