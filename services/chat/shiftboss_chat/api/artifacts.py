"""Streams an artifact's content, one piece at a time."""

from collections.abc import AsyncIterator
from functools import partial

from google.api.httpbody_pb2 import HttpBody
from sqlalchemy import Connection

from shiftboss.chat.v1.chat_pb2 import ReadArtifactRequest
from shiftboss.chat.v1.item_pb2 import Artifact
from shiftboss_chat.store import contents, timeline
from shiftboss_chat.store.rows import require_conversation
from shiftboss_common.contracts.artifacts import PIECE_BYTES, is_picture, is_stored, why_no_content
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import NotFound


async def read(database: Database, request: ReadArtifactRequest) -> AsyncIterator[HttpBody]:
    number = 0
    while True:
        artifact, data = await database.read(partial(_piece, request=request, number=number))
        content_type = artifact.mime_type if is_picture(artifact) else "application/octet-stream"
        yield HttpBody(content_type=content_type, data=data)
        number += 1
        if number * PIECE_BYTES >= artifact.size_bytes:
            return


def _piece(db: Connection, request: ReadArtifactRequest, number: int) -> tuple[Artifact, bytes]:
    """The item is checked for each piece, since it can be dropped or deleted during a download."""
    item = timeline.get_item(db, request.conversation_id, request.id)
    if not is_stored(item.artifact):
        why = why_no_content(item.artifact) if item.HasField("artifact") else "it is no artifact"
        raise NotFound(
            f'The item "{request.id}" has no stored content: {why}.', reason="CONTENT_NOT_STORED"
        )
    conversation = require_conversation(db, request.conversation_id)
    return item.artifact, contents.read(db, conversation.key, request.id, number) or b""
