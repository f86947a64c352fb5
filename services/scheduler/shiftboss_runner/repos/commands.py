"""Runs a command in a worktree outside any run: a teardown, a hook, or a trial of `init`."""

import asyncio
import contextlib
import shutil
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON, Blocked
from shiftboss_common.contracts import sandboxing
from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_common.home import Home
from shiftboss_runner.host import environment, project_trust, projects, worktree_files
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.keeper.contract import CgroupPaths
from shiftboss_runner.launch import scripts
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.repos.work import Work
from shiftboss_runner.sandbox import blocked_paths
from shiftboss_runner.sandbox.git import entrances, guard, lending
from shiftboss_runner.sandbox.sandboxes import Sandboxes
from shiftboss_runner.sandbox.spec import Grant, Request

SCRATCH = "scratch"
_IN_SANDBOX = "(It ran in a sandbox; `shiftboss project allow` opens a host, a port or a path.)"


@dataclass(frozen=True)
class Commands:
    _home: Home
    _inherited: Mapping[str, str]
    _launcher: Launcher
    _cgroups: CgroupPaths | None
    _sandboxes: Sandboxes | None

    def needs_sandbox(self, work: Work) -> bool:
        return self._sandboxes is not None and self._sandboxes.are_needed(work.task)

    def project_file(self, work: Work) -> ProjectFile:
        """Return the settings of a task's project, unless `run` must not run their commands."""
        settings = projects.settings(work.repository)
        if not self._confines(work):
            project_trust.check(self._home, work.repository, settings)
        return settings

    async def run(
        self, work: Work, command: str, timeout: float, *, is_set_up: bool = False
    ) -> tuple[int, str]:
        """Run a command at the top of the worktree. Return its status and its output's end."""
        blocked: list[Blocked] = []
        async with self.start(
            work, command, timeout, is_set_up=is_set_up, on_blocked=blocked.append
        ) as script:
            result = await script.keeper.result() or {}
            output = script.end_of_output(2000)
        if result.get("status") != 0 and self._confines(work):
            notes = list(dict.fromkeys(map(sandboxing.note_on, blocked)))[:3]
            output = "\n".join([output, *(notes or [_IN_SANDBOX])]).lstrip()
        if result.get("timed_out"):
            return 124, f"{output}\n(It was ended after {timeout:g} s.)".lstrip()
        return result.get("status", 1), result.get("start_error", output)

    @contextlib.asynccontextmanager
    async def start(
        self,
        work: Work,
        command: str,
        timeout: float,
        *,
        is_set_up: bool = False,
        on_blocked: Callable[[Blocked], None] = lambda blocked: None,
        first_port: int = 0,
        folder_prefix: str = "",
    ) -> AsyncIterator[scripts.Script]:
        """Start a command at the top of the task's worktree, in a sandbox if the task needs one."""
        assignment = Assignment(task=work.task, repository=str(work.repository))
        await asyncio.to_thread(environment.prepare, assignment, self._inherited)
        variables = environment.variables(assignment, self._inherited, directory=work.task.worktree)
        folder = self._home.folder(SCRATCH) / f"{folder_prefix}{uuid.uuid4().hex}"
        job = scripts.job_for(folder, command, variables, self._cgroups, timeout_seconds=timeout)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            sandbox = None
            if self._sandboxes and self._confines(work):
                request = self._request(work, Path(work.task.worktree), folder, job["environment"])
                request = replace(request, is_set_up=is_set_up, on_blocked=on_blocked)
                request = replace(request, first_port=first_port)
                sandbox = await stack.enter_async_context(self._sandboxes.open(request))
            script = scripts.Script(
                self._launcher, folder, sandbox.confine(job) if sandbox else job
            )
            stack.callback(script.abandon)
            yield script
            output = script.end_of_output(2000)
            for blocked in blocked_paths.find(output, sandbox.spec) if sandbox else ():
                on_blocked(blocked)

    async def entrance(self, work: Work, worktree: Path, git: Git) -> Path:
        """Return a program that runs its arguments in a worktree's sandbox, for git to start."""
        variables = {**git.env, **worktree_settings.variables(worktree, git.env)}
        request = self._request(work, worktree, self._home.path / SCRATCH, variables)
        request = replace(request, needs=Grant(programs=[Path(guard.program_of(git))]))
        tokens = self._sandboxes.tokens() if self._sandboxes else {self._home.path.resolve()}
        return await entrances.entrance(request, self._home, self._inherited, tokens)

    def _confines(self, work: Work) -> bool:
        """A task that never had a sandbox gets none now, or its teardown could not undo its run."""
        task, private = work.task, worktree_files.sandbox_folder(Path(work.task.worktree))
        had_one = task.sandboxed or task.sandbox == SANDBOX_MODE_ON or lending.last_lent(private)
        return bool(had_one) and self.needs_sandbox(work)

    def _request(
        self, work: Work, worktree: Path, folder: Path, variables: Mapping[str, str]
    ) -> Request:
        return Request(
            work.having(worktree=str(worktree)).task,
            folder,
            work.repository,
            worktree,
            worktree_files.sandbox_folder(worktree),
            variables,
            environment.search_path(work.task, self._inherited),
            work.allowances,
        )
