"""Finds a conversation's artifacts, and saves their content."""

from pathlib import Path

from shiftboss.chat.v1.chat_pb2 import Conversation, ReadArtifactRequest
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_client import Client
from shiftboss_client.items import timeline
from shiftboss_common.contracts.artifacts import file_name
from shiftboss_common.errors import NotFound


def artifact_at(client: Client, conversation: Conversation, seq: int) -> Item:
    for item in next(timeline(client, conversation.id, seq, seq)).items:
        if item.HasField("artifact"):
            return item
    raise NotFound(
        f"#{seq} of {conversation.id} is not a file;"
        f" `shiftboss logs {conversation.task or conversation.id}` shows each file's number."
    )


def content_of(client: Client, conversation: Conversation, item: Item) -> bytes:
    request = ReadArtifactRequest(conversation_id=conversation.id, id=item.id)
    return b"".join(piece.data for piece in client.chat.ReadArtifact(request))


def save_in(folder: Path, client: Client, conversation: Conversation, item: Item) -> Path:
    content = content_of(client, conversation, item)
    folder.mkdir(exist_ok=True)
    path = folder / file_name(item)
    path.write_bytes(content)
    return path
