"""Gives an agent further turns for as long as its worktree has unresolved conflicts."""

import contextlib
from dataclasses import replace

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_SENT_BACK
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.agents import resuming
from shiftboss_runner.agents.resuming import Opening
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.saving import leftovers
from shiftboss_runner.runs import worktree_setup
from shiftboss_runner.runs.run import Run

_MAX_TURNS = 2


class Resolver:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._turns = 0  # Since the last message to the agent.
        self._named: list[str] = []  # The conflicts without markers that the last turn was about.
        self.is_resolving = False  # Whether conflicts are all that the next turn is about.

    async def begin(self, opening: Opening) -> None:
        """Find out whether the run is for a task that was sent back with conflicts."""
        task, work = self._run.task, self._run.work
        resumed = task.merge.state == MERGE_STATE_SENT_BACK and not opening.message
        if work and (task.update_from_base or resumed):
            with contextlib.suppress(FailedPrecondition):
                self.is_resolving = bool(await self._run.context.repos.unresolved(work))

    def reset_retries(self) -> None:
        self._turns, self._named, self.is_resolving = 0, [], False

    async def next_step(self) -> Opening | RunReport | None:
        """Return a turn that asks for a resolution, a final report, or None if none is needed."""
        run, left = self._run, Record()
        # Saving the work meets the same error, and reports it.
        with contextlib.suppress(FailedPrecondition):
            left = await run.with_space(self._unresolved)
        self.is_resolving = bool(left)
        if not left:
            return None
        if self._turns == _MAX_TURNS:
            return worktree_setup.unresolved_failure(run, left.paths)
        self._turns += 1
        self._named = list(left.unmarked)
        return resuming.to_resolve(list(left.markers), self._named)

    async def _unresolved(self) -> Record:
        work, repos = self._run.work, self._run.context.repos
        if not (work and repos.has_worktree(work)):
            return Record()
        git = repos.git(work).at(work.task.worktree)
        async with repos.task_lock(work.task.id):
            await repos.sync_sandbox(work)
            await self._accept_named()
            while not (left := await repos.unresolved(work)) and await leftovers.go_on(git):
                self._turns = 0  # Each commit of a rebase may conflict anew.
        return left

    async def _accept_named(self) -> None:
        """Take the files that the agent was asked to keep or replace as resolved."""
        work, named, self._named = self._run.work, self._named, []
        if work and named:
            git = self._run.context.repos.git(work).at(work.task.worktree)
            await leftovers.stage_paths(git, named)
            known = await Record.read(git, work)
            rest = {path: id for path, id in known.unmarked.items() if path not in named}
            await replace(known, unmarked=rest).write(git, work)
