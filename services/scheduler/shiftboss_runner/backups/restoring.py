"""Adapts the spool and the worktrees of a backup to the home that they were restored into."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common import worktree_folders
from shiftboss_common.contracts.restored import RESTORED_BOOT, moved
from shiftboss_common.git.run import Git
from shiftboss_common.home import Home
from shiftboss_runner.keeper import contract
from shiftboss_runner.output.spool import SPOOLS, Spool
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.restoring import relinking
from shiftboss_runner.repos.restoring.backed_up import Record
from shiftboss_runner.repos.work import is_mirrored

_PROCESS_FILES = (contract.JOB, contract.BEGUN, contract.ROSTER, contract.FROZEN)


def end_spooled_runs(
    home: Home, was_placed: Callable[[Task], bool], moves: Mapping[str, str]
) -> None:
    """Mark each spooled run as ended, and keep its undelivered output."""
    for folder in (home.path / SPOOLS).glob("*/"):
        spool = Spool.reopen(folder)
        # The spool is backed up just after the databases, so it may have a run that they lack.
        if spool is None or not was_placed(spool.assignment.task):
            shutil.rmtree(folder)
            continue
        for kept in (folder, *spool.side_folders()):
            _end(kept)
        given = spool.assignment
        given.boot_id = RESTORED_BOOT
        # The user's repository must not change until the restored home is released, so the next run
        # commits any uncommitted work.
        given.task.worktree = moved(given.task.worktree, moves) if is_mirrored(given.depot) else ""
        spool.save_assignment()
        if (report := spool.saved_report()) and report.branch_status.worktree:
            report.branch_status.worktree = moved(report.branch_status.worktree, moves)
            spool.save_report(report)


def _end(folder: Path) -> None:
    """Remove a run's process files, and write an "interrupted" result if it has none.

    Without a result, the runner would kill the run's processes, which belong to the old home.
    """
    for name in _PROCESS_FILES:
        (folder / name).unlink(missing_ok=True)
    if not (result := folder / contract.RESULT).is_file() or not result.stat().st_size:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            contract.write_json(descriptor, contract.RESULT, contract.Result(interrupted=True))
        finally:
            os.close(descriptor)


def mark_worktrees(home: Home, changes_of: Callable[[str], Changes]) -> None:
    """Write a record beside each worktree, so that it is reconciled before its next use.

    A backup of format 1 has no records, so the task's last known commit is used. That commit must
    be read now, because the first status check replaces it with the repository's.
    """
    for worktree in _worktrees(home):
        record, changes = Record.read(worktree) or Record(), changes_of(worktree.name)
        head, start = record.head or changes.head_commit, record.start or changes.start_commit
        replace(record, head=head, start=start).write(worktree)


def point_at_repositories(top: Path, former_folder: str, moves: Mapping[str, str]) -> None:
    """Rewrite the `.git` files under `top` with their repositories' current absolute paths.

    A submodule's link is relative, and a mirror has moved along with its worktrees.
    """
    for folder in relinking.linked_folders(top):
        link = folder / ".git"
        if link.read_bytes().startswith(relinking.POINTER.encode()):
            former = Path(former_folder, folder.relative_to(top), relinking.named_in(link))
            target = moved(os.path.normpath(former), moves)
            link.write_bytes(os.fsencode(f"{relinking.POINTER}{target}\n"))


async def point_back(home: Home, moves: Mapping[str, str]) -> list[Path]:
    """Point repositories at the restored worktrees. Return those with no repository here.

    If the original worktree still exists, git keeps pointing at it until a runner first uses the
    restored copy.
    """
    unknown = []
    for worktree in _worktrees(home):
        former = relinking.known_as(worktree)
        if not worktrees.git_folder(worktree).parent.parent.is_dir():
            unknown.append(worktree)
        elif former and not former.exists() and worktree == Path(moved(str(former), moves)):
            await relinking.point_back(Git(worktree, {}), worktree)
    return unknown


def _worktrees(home: Home) -> list[Path]:
    found = (path for top in worktree_folders.existing(home) for path in top.glob("*/*/"))
    # A symlink in the backup must not redirect a write to outside the home.
    real = (path for path in found if path.name.isdecimal() and path.resolve() == path)
    return sorted(path for path in real if (path / ".git").is_file())
