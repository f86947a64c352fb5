"""The limits on artifacts' content, and how an artifact is described and named."""

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Artifact
from shiftboss_common.text.units import KIB, MIB, format_size

MAX_ARTIFACT_BYTES = 20 * MIB
MAX_CONVERSATION_BYTES = 200 * MIB
# Content travels and is stored in pieces, so the server never holds a whole file in memory.
PIECE_BYTES = 512 * KIB
# The types that every browser draws, and that cannot hold a script, as SVG can.
PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def why_no_content(artifact: Artifact) -> str:
    match artifact.content_state:
        case item_pb2.CONTENT_STATE_TOO_LARGE:
            return f"over the limit of {format_size(MAX_ARTIFACT_BYTES)}"
        case item_pb2.CONTENT_STATE_DROPPED:
            limit = format_size(MAX_CONVERSATION_BYTES)
            return f"a conversation keeps its latest {limit} of files, or less if a disk fills up"
    return "only its name was recorded"
