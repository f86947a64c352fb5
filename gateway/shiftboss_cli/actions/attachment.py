"""The lease on a task during `attach`: acquires it, renews it periodically, and releases it."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import AttachTaskRequest, DetachTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_cli.actions.foreground import safe_remark
from shiftboss_client import Client
from shiftboss_client.outages import RETRY_SECONDS, is_outage
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts import previews
from shiftboss_common.contracts.task_states import UNDER_WAY
from shiftboss_common.errors import FailedPrecondition, Unavailable
from shiftboss_runner.host import layouts

RENEW_SECONDS = 20

_CALL_SECONDS = 10
_DETACH_TIMEOUT_SECONDS = 30
# A task that needs input has a process: once the process has ended, the task's state is paused.
_WITH_PROCESS = (*UNDER_WAY, task_pb2.TASK_STATE_NEEDS_INPUT)
_AWAY = "The scheduler is away; waiting for it to come back."


def with_working_directory(client: Client, task: Task) -> Task:
    """Return the task with `directory` set to its agent's actual working directory.

    That is inside the worktree, if the task has one. Agents store their history by that path.
    """
    if not task.HasField("changes") or task.HasField("archive_time"):
        return task
    if not (task.worktree and os.path.lexists(task.worktree)):
        raise FailedPrecondition(
            f"Task {task.id} has no worktree here just now; `shiftboss send {task.id} TEXT` has it"
            f" made again on {task.machine}."
        )
    top = Path(client.workspaces.GetProject(GetProjectRequest(id=task.project)).directory)
    asked = Path(task.directory).resolve()
    if top.parent in asked.parents and layouts.container_of(top):  # Such as `.bare`.
        top = top.parent
    moved = Task()
    moved.CopyFrom(task)
    moved.directory = str(
        Path(task.worktree, asked.relative_to(top) if top in asked.parents else "")
    )
    return moved


class Attachment:
    def __init__(
        self, client: Client, task: Task, *, after_turn: bool = False, for_command: bool = False
    ) -> None:
        self.task = task  # The latest state received.
        self.env: dict[str, str] = {}  # The task's --env, filled in once attached.
        self.secrets: list[str] = []
        self.on_renewal: Callable[[], None] = lambda: None
        self._client = client
        self._request = AttachTaskRequest(
            id=task.id,
            attachment_id=str(uuid.uuid4()),
            after_turn=after_turn,
            for_command=for_command,
        )
        self._leaving = threading.Event()

    @contextlib.contextmanager
    def held(self, *, keep_paused: bool) -> Iterator[None]:
        renewing = threading.Thread(target=self._renew, daemon=True)
        try:
            # Inside the `try`, since an interrupted call may still have taken effect.
            self.task = self._client.scheduler.AttachTask(self._request)
            self.env = dict(self.task.attachment.env)
            self.secrets = list(self.task.attachment.secrets)
            self.task.attachment.ClearField("env")
            self.task.attachment.ClearField("secrets")
            renewing.start()
            yield
        finally:
            self._leaving.set()
            if renewing.is_alive():
                renewing.join()  # A renewal after the detach would start a new attachment.
            self._detach(keep_paused)

    def await_stop(self) -> None:
        """Wait for the task's agent and preview to stop, then resolve its working directory."""
        if self.task.state in _WITH_PROCESS:
            what = "finish its turn" if self._request.after_turn else "stop"
            safe_remark(f"Waiting for the agent of task {self.task.id} to {what}; Ctrl-C gives up.")
        elif self.task.preview.state in previews.ALIVE:
            safe_remark(f"Stopping the preview of task {self.task.id}, which has its port.")
        warned = False
        while self.task.state in _WITH_PROCESS or self.task.preview.state in previews.ALIVE:
            time.sleep(RETRY_SECONDS)
            try:
                self.task, warned = get_task(self._client, self.task.id), False
            except (grpc.RpcError, Unavailable) as error:
                if not is_outage(error):
                    raise
                if not warned:
                    safe_remark(_AWAY)
                warned = True
        self.task = with_working_directory(self._client, self.task)

    def _renew(self) -> None:
        while not self._leaving.wait(RENEW_SECONDS):
            self.on_renewal()
            # Ignore errors: the agent owns the screen, and an expired lease still holds the task.
            with contextlib.suppress(grpc.RpcError, Unavailable, OSError):
                self._client.scheduler.AttachTask(
                    self._request, timeout=_CALL_SECONDS, wait_for_ready=False
                )

    def _detach(self, keep_paused: bool) -> None:
        request = DetachTaskRequest(
            id=self.task.id, attachment_id=self._request.attachment_id, keep_paused=keep_paused
        )
        deadline, warned = time.monotonic() + _DETACH_TIMEOUT_SECONDS, False
        while True:
            try:
                self.task = self._client.scheduler.DetachTask(
                    request, timeout=_CALL_SECONDS, wait_for_ready=False
                )
                return
            except (grpc.RpcError, Unavailable) as error:
                if not is_outage(error):
                    raise
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"The scheduler is away, so task {request.id} is still held; once it is"
                        f" back, run `shiftboss resume {request.id}`."
                    ) from None
                if not warned:
                    safe_remark(_AWAY)
                warned = True
                time.sleep(RETRY_SECONDS)
