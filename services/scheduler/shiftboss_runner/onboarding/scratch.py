"""Scratch worktrees, which are made and used as the merge queue's are."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from google.protobuf.json_format import MessageToDict

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.sandbox_pb2 import (
    SANDBOX_MODE_OFF,
    SANDBOX_MODE_ON,
    Blocked,
    SandboxAllowances,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common import worktree_folders
from shiftboss_common.contracts import sandboxing
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.home import Home
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.host import environment, ports, projects
from shiftboss_runner.keeper import contract
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.onboarding.proposals import Folder
from shiftboss_runner.repo_ops import check_teardowns, teardowns
from shiftboss_runner.repos import check_worktrees
from shiftboss_runner.repos.equipping import hook_guard
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied import copies
from shiftboss_runner.repos.work import Work, base_tips
from shiftboss_runner.sandbox.sandboxes import Sandboxes

_OUTPUT_CHARACTERS = 2000


@dataclass(frozen=True)
class Ending:
    problem: str  # Such as "exited with 1". Empty if the command passed.
    output: str  # The end of the output.
    seconds: float
    timed_out: bool = False


class Scratch:
    """Makes worktrees of a project's base. `note` gets what the user should know about them."""

    def __init__(
        self,
        home: Home,
        inherited: Mapping[str, str],
        launcher: Launcher,
        project: Path,
        note: Callable[[str], None],
        sandboxes: Sandboxes,
        allowances: SandboxAllowances,
    ) -> None:
        self._home, self._inherited, self._note = home, inherited, note
        self._repos = Repos(home, inherited, launcher, sandboxes=sandboxes)
        # The commands are the user's own, so they can be tried even where no sandbox can be made.
        self._sandboxed = sandboxes.enabled and not sandboxes.problem()
        task = Task(
            id="0",
            submitter_path=encodable(inherited.get("PATH", "")),
            sandbox=SANDBOX_MODE_ON if self._sandboxed else SANDBOX_MODE_OFF,
        )
        self._work = Work(task, project, allowances=allowances)
        self._blocked: list[Blocked] = []
        self._commit = ""

    @property
    def git(self) -> Git:
        return self._repos.git(self._work)

    async def choose_base(self, checkout: Path, wanted: str) -> str:
        """Choose the commit that a task in this checkout would start from, and return its name."""
        git, project = self.git.at(checkout), self._work.repository
        await git("rev-parse", "--git-dir")  # If git cannot work here, it says why.
        base = wanted or await git.current_branch()
        tips = await base_tips(git, base) if base else [await git.commit_of("HEAD")]
        if wanted and not tips:
            raise FailedPrecondition(
                f"{project} has no branch {base}; make it, or correct `base` in {projects.FILE}."
            )
        if not any(tips):
            raise FailedPrecondition(
                f"{project} has no commit to start from; commit the project's files first."
            )
        self._commit, self._work = tips[0], self._work.having(base=encodable(base))
        return base or "HEAD"

    @contextlib.asynccontextmanager
    async def worktree(self, copy: Sequence[str] = (), *, teardown: bool) -> AsyncIterator[Path]:
        self._home.create()
        name = worktree_folders.name_for_checks("init", uuid.uuid4().hex)
        path = check_worktrees.path_for(self._home, self._work).with_name(name)
        path.parent.mkdir(exist_ok=True)
        work = self._work.having(worktree=str(path))
        # The record keeps a runner from sweeping it away now, and lets one do so if we are killed.
        record = check_worktrees.Record(
            repository=str(work.repository),
            base=work.task.base,
            task_id=work.task.id,
            submitter_path=work.task.submitter_path,
            env_digest="",
            set_up="",
            first_commit=self._commit,
            commit=self._commit,
            use_time=time.time(),
            sandboxed=self._sandboxed,
            allowances=MessageToDict(work.allowances),
        )
        record.write(path)
        lock = self._repos.lock(work.repository)
        try:
            for note in await check_worktrees.create(self.git, path, self._commit, lock):
                self._note(note)
            await copies.copy_in(self.git, work, copy)
            await asyncio.to_thread(environment.prepare, self._assignment(path), self._inherited)
            ranges = ports.Ports()
            ranges.reserved = ports.all_recorded(self._repos.worktree_folders())
            ports.record(path, ranges.take())
            yield path
        finally:
            await hook_guard.protect(self.git, lock)
            if not teardown:
                await teardowns.remove_worktree(self.git, path, lock)
            for note in await check_teardowns.remove(self._repos, path):
                self._note(note)

    async def folder(self, worktree: Path) -> Folder:
        files = frozenset((await self.git.at(worktree)("ls-files", "-z")).fields)
        return Folder(worktree, PurePosixPath(), files, self._variables(worktree)["PATH"])

    async def run(self, worktree: Path, command: str, seconds: float, *, is_set_up: bool) -> Ending:
        """Run a command. Except in a set-up, a change to a tracked file counts as a failure."""
        began = time.monotonic()
        before = await self._changed(worktree)
        work = self._work.having(worktree=str(worktree))
        async with self._repos.commands.start(
            work, command, seconds, is_set_up=is_set_up, on_blocked=self._note_blocked
        ) as script:
            try:
                result = await script.keeper.result() or {}
            finally:
                # After Ctrl-C, its processes must be gone before their worktree is removed.
                script.keeper.order(contract.STOP)
                await script.keeper.result()
            output = result.get("start_error") or script.end_of_output(_OUTPUT_CHARACTERS)
        problem, timed_out = "", bool(result.get("timed_out"))
        if timed_out:
            problem = "did not end in time"
        elif status := result.get("status", 1):
            problem = describe_exit(status)
        elif not is_set_up and (changed := sorted(await self._changed(worktree) - before)):
            problem = f"changed {files_named(changed)}, which every task would then commit"
        return Ending(problem, output, time.monotonic() - began, timed_out)

    async def _changed(self, worktree: Path) -> set[str]:
        options = ("--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=untracked")
        return {line[3:] for line in (await self.git.at(worktree)("status", *options)).fields}

    def _note_blocked(self, blocked: Blocked) -> None:
        if blocked not in self._blocked:
            self._blocked.append(blocked)
            self._note(sandboxing.note_on(blocked))

    def _variables(self, worktree: Path) -> dict[str, str]:
        assignment = self._assignment(worktree)
        return environment.variables(assignment, self._inherited, directory=str(worktree))

    def _assignment(self, worktree: Path) -> Assignment:
        work = self._work.having(worktree=str(worktree))
        return Assignment(task=work.task, repository=str(work.repository))
