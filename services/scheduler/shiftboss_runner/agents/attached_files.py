"""Fetches a task's attached files into its run's folder, and presents them to the agent."""

import asyncio
import base64
import mimetypes
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from shiftboss.chat.v1.item_pb2 import Artifact, Item, Text
from shiftboss.internal.runner.v1.runner_pb2 import DownloadFileRequest
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss_common.contracts.origins import origin_of
from shiftboss_common.text.plain import listing
from shiftboss_common.text.units import MIB, format_size
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.agents.resuming import Opening
from shiftboss_runner.host import opencode
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.runs.run import Run
from shiftboss_runner.sandbox.spec import Grant, Mount
from shiftboss_runner.sync.transfers import with_retries

Block = dict[str, str]  # A content block of the Agent Client Protocol.

_MAX_IMAGES = 20
_MAX_IMAGE_BYTES = 8 * MIB  # Of a turn's images together.
_OF_TASK = "These files are attached to the task, and are not part of the repository:"
_OF_MESSAGE = "These files are attached to this message, and are not part of the repository:"
_MOVED = "The files that were attached earlier are now at these paths:"


def folder_of(run: Run) -> Path:
    return run.spool.folder / "attached"


def lend(run: Run) -> Grant:
    """Make the run's folder of files, and show it in the sandbox. A message may fill it later."""
    folder_of(run).mkdir(exist_ok=True)
    return Grant(mounts=[Mount.of(folder_of(run))])


def variables_for(run: Run, profile: Profile) -> dict[str, str]:
    """Return the agent's variables, with those that let it read the folder without asking."""
    variables = run.variables(profile)
    # Gemini CLI reads nothing outside its workspace, and ignores `additionalDirectories`.
    if profile.may_be("gemini"):
        variables = variables | {"GEMINI_CLI_IDE_WORKSPACE_PATH": str(folder_of(run))}
    if profile.may_be(opencode.NAME):
        variables = variables | opencode.with_readable(variables, folder_of(run))
    return variables


class AttachedFiles:
    def __init__(self, run: Run, recorder: Recorder) -> None:
        self._run = run
        self._recorder = recorder
        assignment = run.spool.assignment
        # The run's first message counts too, since the agent's history may have it already.
        sources = (run.task, assignment.handover, assignment.order.message)
        self._earlier = [file for source in sources for file in source.attached_files]
        self._undone = list(assignment.handover.undone_files)
        self._has_paths = False  # Whether the agent knows where this run has the earlier files.

    async def fetch(self, opening: Opening) -> None:
        """Download what the turn needs, waiting for the server if it is down."""
        if opening.brief:  # A new conversation has not had their messages.
            self._undone.clear()
        for file in (*self._earlier, *self._undone, *_files_of(opening.message)):
            # Without a sandbox, the agent may have moved the file since the last turn.
            path = self._path(file)
            if not (path.is_file() and path.stat().st_size == file.size_bytes):
                download = partial(self._run.with_space, partial(self._download, file))
                await with_retries(download, wait_for_server=True)

    async def record(self, message: QueuedMessage | None) -> None:
        """Show a message's files in the conversation, or without a message, the prompt's."""
        task = self._run.task
        origin = origin_of(message.actor if message else task.creator)
        for file in message.attached_files if message else task.attached_files:
            content, mime_type = await asyncio.to_thread(_read_with_type, self._path(file))
            # The fixed id prevents a duplicate item if a later run gives the file again.
            id = f"file-{message.id if message else 'prompt'}-{file.id}"
            artifact = Artifact(title=file.name, mime_type=mime_type)
            self._recorder.add(Item(id=id, artifact=artifact, origin=origin), content)

    async def present(self, opening: Opening, *, takes_images: bool) -> tuple[str, list[Block]]:
        """Return the text that lists the turn's files, and its image blocks."""
        new = _files_of(opening.message)
        known = (*self._earlier, *self._undone)
        earlier = list({file.id: file for file in known if file not in new}.values())
        is_new_conversation = bool(opening.brief)
        # The message's own images come first, in case there is no room for all.
        shown = [*new, *(earlier if is_new_conversation else ())]
        blocks, left_out = await asyncio.to_thread(self._images, shown, takes_images)
        if left_out:
            agent = self._run.task.agent
            note = f"{agent} gets {listing(left_out)} only as a file, and not as an image."
            self._recorder.add(Item(note=Text(text=note)))
        lists = [(_OF_MESSAGE, new)]
        if is_new_conversation or not self._has_paths:
            lists.insert(0, (_OF_TASK if is_new_conversation else _MOVED, earlier))
        self._earlier += new
        self._has_paths = True
        numbers = {id: number for number, id in enumerate(blocks, 1)}
        text = "\n\n".join(
            "\n".join([heading, *(self._line(file, numbers.get(file.id)) for file in files)])
            for heading, files in lists
            if files
        )
        return text, list(blocks.values())

    def _line(self, file: AttachedFile, image_number: int | None) -> str:
        image = f"; image {image_number} below" if image_number else ""
        return f"- {self._path(file)} ({format_size(file.size_bytes)}{image})"

    def _images(
        self, files: Sequence[AttachedFile], takes_images: bool
    ) -> tuple[dict[str, Block], list[str]]:
        """Return the image blocks by their files' ids, and the names of the images without one."""
        blocks: dict[str, Block] = {}
        left_out, room = [], _MAX_IMAGE_BYTES
        for file in files:
            content, mime_type = _read_with_type(self._path(file))
            if not mime_type.startswith("image/"):
                continue
            from shiftboss_runner.agents import images  # Pillow is large, and most runs need none.

            is_wanted = takes_images and len(blocks) < _MAX_IMAGES
            picture = images.for_model(content) if is_wanted else None
            if picture and len(picture.content) <= room:
                room -= len(picture.content)
                data = base64.b64encode(picture.content).decode()
                blocks[file.id] = {"type": "image", "mimeType": picture.mime_type, "data": data}
            else:
                left_out.append(file.name)
        return blocks, left_out

    def _path(self, file: AttachedFile) -> Path:
        # Each has a folder of its own, since every pasted image has the same name.
        return folder_of(self._run) / file.id[:8] / file.name

    async def _download(self, file: AttachedFile) -> None:
        request = DownloadFileRequest(task=self._run.task.id, id=file.id)
        call = RunnerServiceStub(self._run.context.server.channel).DownloadFile(request)
        path = self._path(file)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as target:
                async for piece in call:
                    target.write(piece.content)
        finally:
            call.cancel()


def _files_of(message: QueuedMessage | None) -> list[AttachedFile]:
    return list(message.attached_files) if message else []


def _read_with_type(path: Path) -> tuple[bytes, str]:
    from shiftboss_runner.agents import images  # Pillow is large, and most runs need none.

    content = path.read_bytes()
    by_name, compression = mimetypes.guess_type(path)
    return content, images.type_of(content) or (not compression and by_name) or ""
