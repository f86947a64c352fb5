"""Keeps the content of a run's artifacts in files, until the chat service has it."""

import contextlib
import hashlib
from pathlib import Path

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_common.contracts.artifacts import (
    MAX_ARTIFACT_BYTES,
    MAX_CONVERSATION_BYTES,
    PIECE_BYTES,
)
from shiftboss_common.disks import is_disk_full
from shiftboss_common.text.masking import Masker


class Contents:
    """An artifact whose file is missing is still uploaded, and chat marks it as dropped."""

    def __init__(self, folder: Path, masker: Masker) -> None:
        self._folder = folder
        self._masker = masker
        self._sizes: dict[str, int] = {}  # By item id, oldest first.
        self._total = 0

    def add(self, item: Item, content: bytes) -> None:
        """Save an artifact's content, and describe it in the item, which must have its id."""
        artifact = item.artifact
        if len(content) > MAX_ARTIFACT_BYTES:
            artifact.size_bytes = len(content)
            artifact.content_state = item_pb2.CONTENT_STATE_TOO_LARGE
            return
        # Whatever its type: the type is only the agent's word, and a secret can be in any file.
        content = self._masker.mask_bytes(content)
        artifact.size_bytes = len(content)
        artifact.content_state = item_pb2.CONTENT_STATE_STORED
        self.discard(item.id)
        # While chat is down, keep no more than it would.
        while self._total + len(content) > MAX_CONVERSATION_BYTES:
            self.discard(next(iter(self._sizes)))
        self._sizes[item.id] = len(content)
        self._total += len(content)
        try:
            self._folder.mkdir(exist_ok=True)
            self._path(item.id).write_bytes(content)
        except OSError as error:
            self.discard(item.id)
            if not is_disk_full(error):
                raise

    def piece(self, item_id: str, number: int) -> bytes:
        """Return a piece of an artifact's content, or nothing if there is no such piece."""
        try:
            with self._path(item_id).open("rb") as file:
                file.seek(number * PIECE_BYTES)
                return file.read(PIECE_BYTES)
        except FileNotFoundError:
            return b""

    def discard(self, item_id: str) -> None:
        self._total -= self._sizes.pop(item_id, 0)
        with contextlib.suppress(OSError):
            self._path(item_id).unlink()

    def _path(self, item_id: str) -> Path:
        return self._folder / hashlib.sha256(item_id.encode()).hexdigest()
