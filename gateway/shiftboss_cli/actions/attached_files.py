"""Uploads the files that `--attach` names."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile, UploadFileRequest
from shiftboss_client import Client
from shiftboss_common.contracts.attached_files import MAX_FILE_BYTES, MAX_PIECE_BYTES, size_problem
from shiftboss_common.contracts.task_options import Fields
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import encodable, one_line

FIELD = "attached_files"
_PIECE_SECONDS = 120  # For a slow connection to a remote server.


class Uploads:
    """Uploads each file once, however many tasks name it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._done: dict[Path, AttachedFile] = {}

    def in_fields(self, fields: Fields) -> Fields:
        """Return a task's fields, with uploaded files in place of their paths."""
        return fields | {FIELD: self.of(fields[FIELD])} if fields.get(FIELD) else fields

    def of(self, paths: Sequence[Path]) -> list[AttachedFile]:
        for path in paths:
            if path not in self._done:
                self._done[path] = self._upload(path)
        return [self._done[path] for path in paths]

    def _upload(self, path: Path) -> AttachedFile:
        name = encodable(path.name)
        with path.open("rb") as source:
            content = source.read(MAX_FILE_BYTES + 1)
        if problem := size_problem(one_line(name, 100), len(content)):
            raise InvalidArgument(f"{problem}.")
        # With this key the server stores a file once, also after a dry run or a refused task.
        key = hashlib.sha256(os.fsencode(path.name) + b"/" + content).hexdigest()
        file = AttachedFile()
        for offset in range(0, len(content), MAX_PIECE_BYTES):
            request = UploadFileRequest(
                id=file.id,
                name=name,
                size_bytes=len(content),
                offset=offset,
                content=content[offset : offset + MAX_PIECE_BYTES],
                request_id=key,
            )
            file = self._client.scheduler.UploadFile(request, timeout=_PIECE_SECONDS)
        return file
