"""Notices when saving a worktree leaves some of a run's work off the task's branch.

A rebase that was left half done, and work elsewhere that conflicts with the branch, go on a side
branch. The rest of a half-done cherry-pick or revert is never applied. Such a run fails.
"""

import contextlib
from dataclasses import dataclass

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repos.merging import half_done
from shiftboss_runner.runs.run import Run


@dataclass(frozen=True)
class Watch:
    run: Run
    before: set[str]
    unapplied: str

    @classmethod
    async def begin(cls, run: Run) -> "Watch":
        return cls(run, await _commits(run), await _unapplied(run))

    async def problem(self) -> str:
        """Return why the run fails if its branch lacks some of its work, or else ""."""
        if self.unapplied:
            return encodable(
                f"{self.unapplied} Finish that on {self.run.task.branch}, or run the task again."
            )
        if not (commits := await _commits(self.run) - self.before):
            return ""
        return encodable(
            f"The task left a rebase half done, or conflicting work off its branch, so"
            f" {self.run.task.branch} lacks that work. It is kept as {min(commits)[:12]}; take what"
            " you need from there, or run the task again."
        )


async def _unapplied(run: Run) -> str:
    if work := run.work:
        with contextlib.suppress(ShiftbossError, OSError):  # As in `_commits`.
            return await half_done.unapplied(run.context.repos.git(work).at(work.task.worktree))
    return ""


async def _commits(run: Run) -> set[str]:
    if work := run.work:
        # Saving the work meets the same error, and reports it.
        with contextlib.suppress(ShiftbossError, OSError):
            refs = await run.context.repos.git(work).refs(f"{work.refs}unfinished/")
            return set(refs.values())
    return set()
