"""Keeps what a person's trial of a task builds, with `exec` or a preview, out of its work."""

import asyncio
import time
from dataclasses import dataclass, field

from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.repos import occupancy
from shiftboss_runner.repos.equipping import hook_guard
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.saving import uncommitted
from shiftboss_runner.repos.supplied import side_effects
from shiftboss_runner.repos.work import Work


@dataclass(frozen=True)
class TrialOutput:
    """New files are left out, as a check's are. Changes to the work's own files are reported."""

    _repos: Repos
    _work: Work
    _git: Git
    _tree: str
    _tasks_own: dict[str, str]
    _left_out: set[str]
    _was_wanted: bool
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @classmethod
    async def begin(cls, repos: Repos, work: Work) -> "TrialOutput":
        git = repos.git(work).at(repos.worktree_path(work))
        tree, own = await repos.snapshot(work), await side_effects.written_by_task(git)
        left_out = set((await repos.uncommitted(work)).left_out)
        was_wanted = bool(await occupancy.why_wanted(git, time.time()))
        return cls(repos, work, git, tree, own, left_out, was_wanted)

    async def record(self) -> None:
        """Leave out the files that have been made so far."""
        async with self._lock:
            await side_effects.record_check(self._git, self._tasks_own)

    async def end(self) -> list[str]:
        """Record the last files, and return what a person should know."""
        await self._repos.sync_sandbox(self._work)
        await hook_guard.protect(
            self._repos.git(self._work), self._repos.lock(self._work.repository)
        )
        await self.record()
        if not self._was_wanted:  # Or the output would keep the worktree after a merge.
            occupancy.mark_left(self._git.directory)
        id, files, notes = self._work.task.id, await self._repos.uncommitted(self._work), []
        if made := sorted(set(files.worth_keeping).intersection(files.left_out) - self._left_out):
            notes.append(
                f"It made {files_named(uncommitted.summary(made))}, which a merge leaves out"
                f" unless you add `--include PATH` to `shiftboss merge {id}`."
            )
        tree = self._tree and await self._repos.snapshot(self._work)
        if tree and (changed := await self._git.changed_paths(self._tree, tree)):
            notes.append(
                f"It changed {files_named(changed)}, and that counts as work of task {id} unless"
                " you undo it."
            )
        return list(map(encodable, notes))
