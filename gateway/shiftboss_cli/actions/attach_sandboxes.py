"""Puts the agent's terminal interface, or the command of `exec`, in its task's sandbox.

Outside, either would run what the task left in its directory: hooks and MCP servers in the
project's settings, and programs on the worktree's PATH.
"""

import asyncio
import contextlib
import fcntl
import os
import shutil
import sys
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.actions import own_terminal
from shiftboss_cli.actions.foreground import has_terminal, safe_remark
from shiftboss_cli.daemon.serve.config import Config
from shiftboss_client import Client
from shiftboss_common.contracts import sandboxing
from shiftboss_common.home import Home
from shiftboss_runner.host import environment, layouts, worktree_files
from shiftboss_runner.host.profiles import Agents, Profile
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.agents import saving, state
from shiftboss_runner.sandbox.git import lending
from shiftboss_runner.sandbox.sandboxes import Sandboxes
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

T = TypeVar("T")

_OWN_TERMINAL = (str(Path(sys.executable).resolve()), "-I", "-S", own_terminal.__file__)
_SUFFIX = ".sandbox"
_IN_PLACE = "sandbox"  # The private folder of a task that has no worktree.


@dataclass(frozen=True)
class Launch:
    command: list[str]
    directory: str
    environment: dict[str, str]


@contextlib.contextmanager
def confined(
    client: Client,
    config: Config,
    task: Task,
    launch: Launch,
    sessions: Path,
    *,
    first_port: int = 0,
) -> Iterator[Launch]:
    """Yield how to start the program inside. An agent's history is the user's again afterwards."""
    is_agent = not task.attachment.for_command
    profile = Agents(client.home, config.agents).profiles[task.agent] if is_agent else None
    sandboxes = Sandboxes(client.home, config.sandbox, USER_ENVIRONMENT)
    folder = sessions / f"{uuid.uuid4().hex}{_SUFFIX}"
    folder.mkdir(mode=0o700)
    blocked: list[Blocked] = []
    request = _request(client, task, launch, folder)
    request = replace(request, on_blocked=blocked.append, first_port=first_port)
    with _locked(folder):
        try:
            with _in_thread(_opened(client.home, sandboxes, request, profile, launch)) as inside:
                yield inside
        finally:
            _end(folder, request.private)
    advice = {sandboxing.describe(one): sandboxing.command_to_allow(one) for one in blocked}
    for what, command in list(advice.items())[: sandboxing.MAX_BLOCKED]:
        safe_remark(f"The sandbox blocked {what}. To allow that in this project: {command}")


def end_abandoned(sessions: Path) -> None:
    """Bring back what is in the sandbox of any `attach` or `exec` that was killed."""
    for folder in sessions.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(folder):
            _end(folder, folder / _IN_PLACE)


def _request(client: Client, task: Task, launch: Launch, folder: Path) -> Request:
    stored = client.workspaces.GetProject(GetProjectRequest(id=task.project))
    if task.worktree:
        top, project = Path(task.worktree), environment.project_of(Assignment(task=task))
        private = worktree_files.folder(top) / "sandbox"
    else:
        checkout, project = layouts.locate(launch.directory)
        top, private = checkout or Path(launch.directory), folder / _IN_PLACE
    path = environment.search_path(task, USER_ENVIRONMENT)
    allowances = sandboxing.allowances_of(stored)
    return Request(task, folder, project, top, private, launch.environment, path, allowances)


@contextlib.asynccontextmanager
async def _opened(
    home: Home, sandboxes: Sandboxes, request: Request, profile: Profile | None, launch: Launch
) -> AsyncIterator[Launch]:
    command, directory, id = launch.command, launch.directory, request.task.agent_conversation_id
    lent: contextlib.AbstractAsyncContextManager[Grant]
    if profile:
        lent = state.lend(
            request,
            profile,
            command,
            directory,
            home=home,
            conversation_id=id,
            on_problem=safe_remark,
        )
    else:  # A command gets none of the agent's log-in. The user's shell may be in their home.
        shown = Grant([Mount.of(Path(own_terminal.__file__))], programs=[Path(command[0])])
        lent = contextlib.nullcontext(shown)
        if has_terminal() and not macos.is_here():
            command = [*_OWN_TERMINAL, *command]
    async with lent as needs, sandboxes.open(replace(request, needs=needs)) as sandbox:
        inside, env = sandbox.backend(sandbox.spec, command, directory)
        yield Launch([*_OWN_TERMINAL, *inside] if has_terminal() else inside, "/", env)


def _end(folder: Path, private: Path) -> None:
    notes = [asyncio.run(saving.collect(folder)), *asyncio.run(lending.take_back(private))]
    for note in filter(None, notes):
        safe_remark(note)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _in_thread(manager: contextlib.AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Hold an asynchronous context open in a thread, since the main one handles the signals."""
    entered: Future[T] = Future()
    leaving: Future[None] = Future()

    async def hold() -> None:
        async with manager as value:
            entered.set_result(value)
            await asyncio.wrap_future(leaving)

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(asyncio.run, hold())
        try:
            either: list[Future[Any]] = [entered, holding]
            wait(either, return_when=FIRST_COMPLETED)
            if entered.done():
                yield entered.result()
        finally:
            leaving.set_result(None)
        holding.result()
