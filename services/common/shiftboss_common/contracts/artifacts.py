"""The limits on artifacts' content, and how an artifact is described and named."""

import re
from urllib.parse import unquote

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Artifact, Item
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import KIB, MIB, format_size

MAX_ARTIFACT_BYTES = 20 * MIB
MAX_CONVERSATION_BYTES = 200 * MIB
# Content travels and is stored in pieces, so the server never holds a whole file in memory.
PIECE_BYTES = 512 * KIB
# The types that every browser draws, and that cannot hold a script, as SVG can.
PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NAME_CHARACTERS = 50  # At four bytes each, a file's name is still under 255.


def is_stored(artifact: Artifact) -> bool:
    return artifact.content_state == item_pb2.CONTENT_STATE_STORED


def is_picture(artifact: Artifact) -> bool:
    return artifact.mime_type in PICTURE_TYPES


def describe(artifact: Artifact) -> str:
    """Return an artifact's type and size, and why its content is missing if it is."""
    size = format_size(artifact.size_bytes) if artifact.content_state else ""
    missing = "" if is_stored(artifact) else f"not kept: {why_no_content(artifact)}"
    return ", ".join(filter(None, (one_line(artifact.mime_type, 100), size, missing)))


def file_name(item: Item) -> str:
    """Return the name to save an artifact under.

    The agent chose the title. The `seq` in front keeps it from being a name that means something to
    another program, such as ".envrc" or "Makefile", or the name of another artifact.
    """
    import mimetypes  # Slow to import, and seldom needed.

    artifact = item.artifact
    last_part = unquote(artifact.title).rstrip("/").rpartition("/")[2]
    name = re.sub(r"[^\w.-]+", "_", last_part)[-_NAME_CHARACTERS:].strip("._") or "file"
    if is_picture(artifact):
        extension = "." + artifact.mime_type.removeprefix("image/")
        has_it = name.lower().replace(".jpg", ".jpeg").endswith(extension)
    else:
        extension, has_it = mimetypes.guess_extension(artifact.mime_type) or "", "." in name
    return f"{item.seq}-{name}{'' if has_it else extension}"


def why_no_content(artifact: Artifact) -> str:
    match artifact.content_state:
        case item_pb2.CONTENT_STATE_TOO_LARGE:
            return f"over the limit of {format_size(MAX_ARTIFACT_BYTES)}"
        case item_pb2.CONTENT_STATE_DROPPED:
            limit = format_size(MAX_CONVERSATION_BYTES)
            return f"a conversation keeps its latest {limit} of files, or less if a disk fills up"
    return "only its name was recorded"
