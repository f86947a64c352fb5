"""Receives attached files from callers, and gives them to runners."""

import hashlib
import secrets
from collections.abc import AsyncIterator
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from shiftboss.internal.runner.v1.runner_pb2 import DownloadFileRequest, DownloadFileResponse
from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile, UploadFileRequest
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.contracts.attached_files import MAX_PIECE_BYTES, size_problem
from shiftboss_common.errors import InvalidArgument, NotFound, PermissionDenied
from shiftboss_common.rpc import requests
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size
from shiftboss_scheduler.change.attached_files import unknown_file
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store import files, runs, tasks

_KEPT_UNUSED = timedelta(days=1)  # A draft in the dashboard has its files uploaded already.
_MAX_NAME_BYTES = 255
_ID_BYTES = 12


async def upload(dispatcher: Dispatcher, request: UploadFileRequest) -> AttachedFile:
    if len(request.content) > MAX_PIECE_BYTES:
        raise InvalidArgument(
            f"content is over {format_size(MAX_PIECE_BYTES)}; give size_bytes, and send the rest in"
            " further calls with the file's id and an offset."
        )
    new = None if request.id else _new_file(request)
    id = new.id if new else request.id
    start, end = request.offset, request.offset + len(request.content)

    def store(db: Connection) -> AttachedFile:
        if new and not files.find(db, id):
            files.add(db, new)
        if not (found := files.find(db, id)):
            raise NotFound(unknown_file(id), reason="FILE_UNKNOWN")
        file, received = found
        if start == received and received < end <= file.size_bytes:
            files.append(db, id, start, request.content)
        elif not 0 <= start < end <= received:
            raise InvalidArgument(
                f"{received:,} of the {file.size_bytes:,} bytes of {file.name} have arrived; send"
                " the rest, from that offset."
            )
        files.keep_until(db, id, dispatcher.clock.now() + _KEPT_UNUSED)
        return file

    return await dispatcher.database.write(store)


async def download(
    dispatcher: Dispatcher, caller: Caller, request: DownloadFileRequest
) -> AsyncIterator[DownloadFileResponse]:
    def read(db: Connection, start: int) -> bytes:
        run = runs.of_task(db, request.task) if tasks.exists(db, request.task) else None
        # A pod has none of the rights of its pool's other pods.
        is_its = run and run.machine == caller.subject and (caller.only_run or run.id) == run.id
        if not (is_its and any(file.id == request.id for file in files.of_task(db, request.task))):
            raise PermissionDenied(
                f"{caller.subject} runs no task that has this file; a machine gets only the files"
                " of its runs.",
                reason="NOT_ITS_FILE",
            )
        return files.piece(db, request.id, start)

    sent = 0
    while content := await dispatcher.database.read(partial(read, start=sent)):
        yield DownloadFileResponse(content=content)
        sent += len(content)


def _new_file(request: UploadFileRequest) -> AttachedFile:
    # The agent has to repeat the name exactly, and a model turns an unusual space, such as the one
    # in the name of a Mac's screenshot, into a plain one.
    name = one_line(request.name, _MAX_NAME_BYTES + 1)
    if name in ("", ".", "..") or "/" in name or len(name.encode()) > _MAX_NAME_BYTES:
        raise InvalidArgument(
            f"A file's name is 1 to {_MAX_NAME_BYTES} bytes of text, without a folder; rename it."
        )
    size = request.size_bytes or len(request.content)
    if problem := size_problem(name, size):
        raise InvalidArgument(f"{problem}.")
    key = requests.request_id(request.request_id)
    id = hashlib.sha256(key.encode()).digest() if key else secrets.token_bytes(_ID_BYTES)
    return AttachedFile(id=id[:_ID_BYTES].hex(), name=name, size_bytes=size)
