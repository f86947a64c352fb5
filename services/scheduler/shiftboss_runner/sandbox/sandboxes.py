"""Decides whether a task is sandboxed on this machine, and puts its sandboxes together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.sandboxing import is_sandboxed
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import WORK_FOLDER, Home
from shiftboss_runner.keeper.contract import Job
from shiftboss_runner.sandbox import (
    backends,
    caches,
    files,
    macos,
    readiness,
    secret_files,
    variables,
)
from shiftboss_runner.sandbox.git import lending
from shiftboss_runner.sandbox.spec import Request, Spec
from shiftboss_runner.settings import SandboxSettings

if TYPE_CHECKING:
    from shiftboss_runner.sandbox.macos import network as macos_network
    from shiftboss_runner.sandbox.network.serving import Networks


@dataclass(frozen=True)
class Sandbox:
    spec: Spec
    backend: backends.Backend

    def confine(self, job: Job) -> Job:
        """Return the job that runs the same command inside."""
        command, env = self.backend(self.spec, job["command"], job["directory"])
        return job | {"command": command, "environment": env}


class Sandboxes:
    def __init__(
        self,
        home: Home,
        settings: SandboxSettings,
        inherited: Mapping[str, str],
        *,
        in_pod: bool = False,
    ) -> None:
        self._home = home
        self._settings = settings
        self._inherited = inherited
        self._in_pod = in_pod
        self._works = False

    @cached_property
    def networks(self) -> "Networks | macos_network.Networks":
        # Imported on demand, since a runner may never make a sandbox.
        from shiftboss_runner.sandbox.macos import network as macos_network
        from shiftboss_runner.sandbox.network.serving import Networks

        return (macos_network.Networks if macos.is_here() else Networks)(self._inherited)

    @property
    def enabled(self) -> bool:
        return self._settings.enabled

    def default_directory(self) -> Path:
        """Return where a task that names no directory works, since it may not have all of HOME."""
        return self._home.folder(WORK_FOLDER)

    def confines(self, task: Task) -> bool:
        """Return whether a task is confined, by a sandbox or by its pod."""
        return is_sandboxed(task, enabled=self._settings.enabled)

    def are_needed(self, task: Task) -> bool:
        """Return whether a task's commands must each be put in a sandbox."""
        return self.confines(task) and not self._in_pod

    def tokens(self) -> set[Path]:
        """Return the paths that hold Shiftboss's tokens."""
        named = self._settings.token_files
        return secret_files.of_shiftboss(self._home.path, named, self._inherited)

    def problem(self) -> str:
        """Return why no sandbox can be made here and how to fix that, or "". This may block."""
        found = "" if self._works else readiness.problem(self._inherited, self._home)
        self._works = not found
        return found

    @contextlib.asynccontextmanager
    async def open(self, request: Request) -> AsyncIterator[Sandbox]:
        """Provide a sandbox. Its command must have ended before the block does."""
        if problem := await asyncio.to_thread(self.problem):
            raise FailedPrecondition(
                f"The task needs a sandbox, but {problem}. With --no-sandbox it runs as you."
            )
        cache = caches.folder_of(self._home, request.project)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(caches.in_use(cache))
            git = await stack.enter_async_context(lending.lend(request, self._home))
            network = stack.enter_context(self.networks.serve(request))

            def build() -> Sandbox:
                shared = caches.grant(cache, request.home)
                grant = shared + git + network + request.needs
                tokens = self.tokens()
                mounts = files.prepare(request, grant, self._home, self._inherited, tokens)
                gh = secret_files.of_gh(request.home, self._inherited)
                kept = variables.kept(request.variables, request.task.env)
                env = {**kept, "HOME": str(request.home), **grant.variables}
                ports = (grant.local_ports, grant.own_ports)
                spec = Spec(mounts, env, grant.wrapper, grant.nests, *ports, tokens=(*tokens, gh))
                return Sandbox(spec, backends.ready_for(spec, self._inherited, self._home))

            yield await asyncio.to_thread(build)
