"""An attach session: a person talks to a task's agent in the agent's own program.

The session's state is kept on disk until the chat service has stored what was said.
"""

import base64
import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite, WriteVisitRequest
from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss_chat.histories import attach_items, records
from shiftboss_chat.histories.changes import Undo
from shiftboss_chat.histories.formats.places import PLACE_VARIABLES, usual_places
from shiftboss_common.contracts.task_secrets import mask_message
from shiftboss_common.home import write_private
from shiftboss_common.text.masking import Masker

# Items written later than this after the session's last heartbeat are ignored: they may belong to a
# run, whose items are stored live. An attachment lasts two minutes, so no run can start within the
# grace period.
_GRACE_SECONDS = 90
_REQUEST_BYTES = 512 << 10  # With one more item, a request is still under the gRPC message limit.


@dataclass
class _SessionState:
    task: str
    conversation_id: str
    own_id: str
    environment: dict[str, str]  # Only the variables that locate the agent's history.
    earlier_ids: list[str]
    # The session's items in base64. None until the session has ended.
    said: list[str] | None = None
    # Secrets, kept only until the session ends. They are saved because, if `attach` is killed,
    # another process reads the history and has to mask them.
    values_to_mask: list[str] = field(default_factory=list)


class AttachSession:
    """A session is owned by the process that holds its lock file, whose mtime is the heartbeat."""

    def __init__(self, lock: IO[bytes], state: _SessionState) -> None:
        self._lock = lock
        self._lock_path = Path(lock.name)
        self._state = state

    @classmethod
    def begin(
        cls,
        folder: Path,
        conversation: Conversation,
        environment: Mapping[str, str],
        secrets: Iterable[str] = (),
    ) -> "AttachSession":
        own_id = conversation.agent_conversation_id
        earlier_ids = {
            change.item.id
            for file in records.files_for(own_id, usual_places(environment))
            for change in records.changes_in(file, own_id)
            if not isinstance(change, Undo)
        }
        kept = {name: environment[name] for name in PLACE_VARIABLES if name in environment}
        lock = (folder / f"{time.time_ns()}-{os.getpid()}.lock").open("ab")
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = _SessionState(conversation.task, conversation.id, own_id, kept, sorted(earlier_ids))
        state.values_to_mask = list(secrets)
        session = cls(lock, state)
        session._save()
        return session

    @classmethod
    def abandoned_in(cls, folder: Path) -> Iterator["AttachSession"]:
        """Yield the sessions that no process holds locked, oldest first."""
        for path in sorted(folder.glob("*.json")):
            with (
                contextlib.suppress(BlockingIOError, FileNotFoundError),
                path.with_suffix(".lock").open("rb") as lock,
            ):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield cls(lock, _SessionState(**json.loads(path.read_bytes())))

    @property
    def task(self) -> str:
        return self._state.task

    @property
    def found_history(self) -> bool:
        return bool(self._state.earlier_ids or self._state.said)

    def keep_alive(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._lock_path)

    def end(self) -> None:
        """Read and save the session's items, before a run can add to the agent's history."""
        if self._state.said is None:
            said = [base64.b64encode(item.SerializeToString()).decode() for item in self._read()]
            self._state.said, self._state.values_to_mask = said, []
            self._save()

    def deliver(self, chat: IngestServiceStub) -> int:
        """Send the items to the task's conversation and delete the session's files.

        Return the number of items.
        """
        self.end()
        said = self._state.said or []
        request = WriteVisitRequest()
        request.conversation.conversation.id = self._state.conversation_id
        request.conversation.conversation.task = self._state.task
        size = 0
        for number, encoded in enumerate(said, 1):
            item = Item.FromString(base64.b64decode(encoded))
            request.conversation.writes.append(ItemWrite(item=item))
            size += item.ByteSize()
            if size >= _REQUEST_BYTES or number == len(said):
                chat.WriteVisit(request)
                del request.conversation.writes[:]
                size = 0
        self._lock_path.with_suffix(".json").unlink()
        self._lock_path.unlink()
        return len(said)

    def close(self) -> None:
        self._lock.close()

    def _read(self) -> list[Item]:
        state = self._state
        latest = self._lock_path.stat().st_mtime + _GRACE_SECONDS
        earlier_ids, masker = set(state.earlier_ids), Masker(state.values_to_mask)
        items: dict[str, Item] = {}
        for file in records.files_for(state.own_id, usual_places(state.environment)):
            for item in attach_items.new_items(records.changes_in(file, state.own_id), earlier_ids):
                if item.create_time.seconds <= latest:
                    item.id = f"visit-{item.id}"
                    mask_message(item, masker)
                    items.setdefault(item.id, attach_items.truncated_to_fit(item))
        return list(items.values())

    def _save(self) -> None:
        content = json.dumps(asdict(self._state)).encode()
        write_private(self._lock_path.with_suffix(".json"), content)
