"""Decides what a backup records about a worktree, and which of its files the backup skips."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.git.run import Git
from shiftboss_runner.host import projects
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.restoring import backed_up, relinking
from shiftboss_runner.repos.restoring.backed_up import Record
from shiftboss_runner.repos.supplied import copies, ignored


@dataclass(frozen=True)
class WorktreePlan:
    record: Record
    skipped: set[Path]

    def record_file(self, worktree: Path, *, whole: bool) -> tuple[str, bytes]:
        """Return the name and content of the record file that is stored beside the worktree."""
        record = replace(self.record, current=self.record.current and whole)
        return backed_up.file_of(worktree).name, record.to_json()


def is_record(path: Path) -> bool:
    return path.suffix == backed_up.SUFFIX


def plan(worktree: Path) -> WorktreePlan:
    """Plan the backup of a worktree.

    Call this before reading the worktree's files, so that a commit in between marks them as
    outdated.
    """
    if record := Record.read(worktree):  # The worktree was restored, and has not been used since.
        return WorktreePlan(record, set())
    if relinking.is_stale_copy(worktree):
        return WorktreePlan(Record(current=False), set())
    with contextlib.suppress(ShiftbossError, OSError):  # If git fails, back up every file.
        return asyncio.run(_plan(Git(worktree, {})))
    return WorktreePlan(Record(), set())


async def _plan(git: Git) -> WorktreePlan:
    worktree = git.directory
    filled = worktrees.is_filled(worktree)
    head, merging = await backed_up.heads(git)
    if not head:
        return WorktreePlan(Record(), set())
    record = Record(head, merging, copied=sorted(copies.copied(worktree)), current=filled)
    with contextlib.suppress(ShiftbossError):  # Such as a mistake in .shiftboss.toml.
        if projects.settings(projects.project_directory(str(worktree))).set_up:
            return WorktreePlan(record, await ignored.reproducible(git))
    return WorktreePlan(record, set())
