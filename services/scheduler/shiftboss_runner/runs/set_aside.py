"""Notices when saving a worktree puts some of a run's work on a side branch.

That happens to a rebase that was left half done, and to work elsewhere that conflicts with the
task's branch. Such a run has not succeeded, since the task's branch lacks that work.
"""

import contextlib
from dataclasses import dataclass

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.text.plain import encodable
from shiftboss_runner.runs.run import Run


@dataclass(frozen=True)
class Watch:
    run: Run
    before: set[str]

    @classmethod
    async def begin(cls, run: Run) -> "Watch":
        return cls(run, await _commits(run))

    async def problem(self) -> str:
        """Return why the run fails if work was set aside since the watch began, or else ""."""
        if not (commits := await _commits(self.run) - self.before):
            return ""
        return encodable(
            f"The task left a rebase half done, or conflicting work off its branch, so"
            f" {self.run.task.branch} lacks that work. It is kept as {min(commits)[:12]}; take what"
            " you need from there, or run the task again."
        )


async def _commits(run: Run) -> set[str]:
    if work := run.work:
        # Saving the work meets the same error, and reports it.
        with contextlib.suppress(ShiftbossError, OSError):
            refs = await run.context.repos.git(work).refs(f"{work.refs}unfinished/")
            return set(refs.values())
    return set()
