"""Uploads files through the API."""

from shiftboss.scheduler.v1.attached_file_pb2 import UploadFileRequest
from shiftboss_common.contracts.attached_files import MAX_PIECE_BYTES


async def upload(scheduler, name, content=b"text"):
    id = ""
    for offset in range(0, len(content), MAX_PIECE_BYTES):
        piece = content[offset : offset + MAX_PIECE_BYTES]
        file = await scheduler.UploadFile(
            UploadFileRequest(
                id=id, name=name, size_bytes=len(content), offset=offset, content=piece
            )
        )
        id = file.id
    return file
