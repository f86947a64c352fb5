"""Looks up a conversation by what the user typed, and shortens its id for a terminal."""

import re
import sys
from collections import Counter
from collections.abc import Iterable

import grpc

from shiftboss.chat.v1 import chat_pb2
from shiftboss_client import Client
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import listing

_OF_A_TASK = re.compile("(?:task-)?([0-9]+)")
# The agent's name, and a prefix of the agent's id that covers any millisecond timestamp in it.
_ENOUGH_OF_AN_ID = re.compile(r"\w+-(?:ses_[0-9a-f]{12}|[0-9a-f-]{13})")
_SHOWN_MATCHES = 3


def task_id_in(given: str) -> str | None:
    """Return the task id in "12" or "task-12", or None for any other id."""
    found = _OF_A_TASK.fullmatch(given)
    return found[1] if found else None


def conversation_id_in(given: str) -> str:
    task_id = task_id_in(given)
    return f"task-{task_id}" if task_id else given


def shown_ids(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to its printed form: on a terminal, a prefix that commands also accept."""
    starts = {id: found[0] if (found := _ENOUGH_OF_AN_ID.match(id)) else id for id in ids}
    uses, terminal = Counter(starts.values()), sys.stdout.isatty()
    return {id: start if terminal and uses[start] == 1 else id for id, start in starts.items()}


def named_conversation(client: Client, given: str) -> chat_pb2.Conversation:
    """Return the conversation with this id, task id or unique id prefix."""
    request = chat_pb2.GetConversationRequest(id=conversation_id_in(given))
    try:
        return client.chat.GetConversation(request)
    except grpc.RpcError as error:
        # No prefix matching for task ids: "task-1" must never match "task-12".
        if error.code() != grpc.StatusCode.NOT_FOUND or task_id_in(given) or not given:
            raise
        matches = client.chat.ListConversations(
            chat_pb2.ListConversationsRequest(id_prefix=given, page_size=_SHOWN_MATCHES)
        ).conversations
        if not matches:
            raise
    if len(matches) > 1:
        raise InvalidArgument(
            f'Several ids start with "{given}", such as {listing(c.id for c in matches)};'
            " give more of it."
        )
    return matches[0]
