"""The limits on the files that are attached to prompts and messages."""

from shiftboss_common.contracts.artifacts import MAX_ARTIFACT_BYTES
from shiftboss_common.text.units import MIB, format_size

MAX_FILE_BYTES = MAX_ARTIFACT_BYTES  # So that the conversation can show each.
MAX_FILES_AT_ONCE = 20
MAX_TASK_FILES = 100
MAX_TASK_BYTES = 100 * MIB
MAX_PIECE_BYTES = 2 * MIB  # In base64 it still fits a request.


def size_problem(name: str, size: int) -> str:
    """Return why a file of this size cannot be attached, and the way out, or ""."""
    if size > MAX_FILE_BYTES:
        return (
            f"{name} is over {format_size(MAX_FILE_BYTES)}, the limit for an attached file; attach"
            " a part of it, or compress it"
        )
    return "" if size > 0 else f"{name} is empty; attach it once it has content"
