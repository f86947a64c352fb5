"""Fits the spool and the worktrees of a backup to the home that they were restored into."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.git import Git
from shiftboss_common.home import Home
from shiftboss_common.restored import RESTORED_BOOT, moved
from shiftboss_runner.keeper import contract
from shiftboss_runner.repos import relinking
from shiftboss_runner.repos.places import WORKTREES
from shiftboss_runner.repos.work import is_mirrored
from shiftboss_runner.spool import SPOOLS, Spool

_OF_PROCESSES = (contract.JOB, contract.BEGUN, contract.ROSTER, contract.FROZEN)


def settle_spool(home: Home, was_placed: Callable[[Task], bool], moves: Mapping[str, str]) -> None:
    """Leave each run as one that has ended, with its output still to be delivered."""
    for folder in (home.path / SPOOLS).glob("*/"):
        spool = Spool.reopen(folder)
        # The spool is read a moment after the databases, and may have a run that they have not.
        if spool is None or not was_placed(spool.assignment.task):
            shutil.rmtree(folder)
            continue
        for kept in (folder, *spool.side_folders()):
            _end(kept)
        given = spool.assignment
        given.boot_id = RESTORED_BOOT
        # The user's repository is left alone until the release. The next run commits what is left.
        given.task.worktree = moved(given.task.worktree, moves) if is_mirrored(given.depot) else ""
        spool.save_assignment()
        if (report := spool.saved_report()) and report.standing.worktree:
            report.standing.worktree = moved(report.standing.worktree, moves)
            spool.save_report(report)


def _end(folder: Path) -> None:
    """With no result the runner would hunt for the run's processes, which are the old home's."""
    for name in _OF_PROCESSES:
        (folder / name).unlink(missing_ok=True)
    if not (result := folder / contract.RESULT).is_file() or not result.stat().st_size:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            contract.write_json(descriptor, contract.RESULT, contract.Result(interrupted=True))
        finally:
            os.close(descriptor)


def point_at_repositories(home: Home, former_folder: str, moves: Mapping[str, str]) -> None:
    """A submodule's link is relative, and a mirror has moved along with its worktrees."""
    top = home.path / WORKTREES
    for folder in relinking.linked_folders(top):
        link = folder / ".git"
        if link.read_bytes().startswith(relinking.POINTER.encode()):
            former = Path(former_folder, folder.relative_to(top), relinking.named_in(link))
            target = moved(os.path.normpath(former), moves)
            link.write_bytes(os.fsencode(f"{relinking.POINTER}{target}\n"))


async def point_back(home: Home, moves: Mapping[str, str]) -> list[Path]:
    """Return the worktrees that their repositories do not know.

    One whose original is still there stays the old home's, until a runner first works in it.
    """
    unknown = []
    for worktree in sorted((home.path / WORKTREES).resolve().glob("*/*/")):
        if not (worktree.name.isdecimal() and (worktree / ".git").is_file()):
            continue
        former = relinking.known_as(worktree)
        if former is None or worktree not in (former, Path(moved(str(former), moves))):
            unknown.append(worktree)
        elif not former.exists():
            await relinking.point_back(Git(worktree, {}), worktree)
    return unknown
