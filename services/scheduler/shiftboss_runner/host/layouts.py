"""Finds a repository's checkouts, in a plain clone or around a bare repository.

This reads git's files directly, since starting git would slow every new task.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from shiftboss_common import worktree_folders

OWNER_FILE = "shiftboss-task"  # In the git folder of a task's worktree.
_MAX_POINTER_BYTES = 8192
_BARE = re.compile(rb"^\s*bare\s*=\s*true\s*$", re.I | re.M)
_WORK_TREE = re.compile(rb'^\s*worktree\s*=\s*"?(.+?)"?\s*$', re.I | re.M)


def locate(directory: str) -> tuple[Path | None, Path]:
    """Return the top of the directory's checkout, if any, and its project."""
    start = Path(os.path.realpath(directory))
    for folder in (start, *start.parents):
        with contextlib.suppress(OSError, ValueError):  # Unreadable, or not git's format.
            git = folder / ".git"
            if (git / "HEAD").exists():
                return folder, folder
            if own := _pointer(git, "gitdir: "):
                # Only a linked worktree has `commondir`. A submodule is a project of its own.
                if (common := _pointer(own / "commondir")) is None:
                    return folder, folder
                return folder, common.parent if common.name == ".git" else container_of(
                    common
                ) or common
            is_git_folder = (folder / "worktrees").is_dir() and (folder / "HEAD").is_file()
            if is_git_folder and not container_of(folder):
                return folder, folder
    return None, start


def container_of(git_folder: Path) -> Path | None:
    """Return the parent of a git folder such as `.bare`, if the parent's `.git` leads to it."""
    parent = git_folder.parent
    return parent if _git_folder(parent) == git_folder else None


def checkout(project: Path) -> Path:
    """Return the folder with the user's own files of a project.

    A bare repository has none, so one of its worktrees stands in: the one named after the
    default branch, or else the one on that branch, or else the oldest.
    """
    with contextlib.suppress(OSError, ValueError):
        git = _git_folder(project)
        files = (git / "config", git / "config.worktree")
        config = b"\n".join(file.read_bytes() for file in files if file.is_file())
        if git != project and not _BARE.search(config):
            return project
        if named := _WORK_TREE.search(config):  # A submodule's git folder.
            return Path(os.path.realpath(git / os.fsdecode(named[1])))
        head, linked = (git / "HEAD").read_bytes(), dict(_linked(git))
        ours = {top for top, entry in linked.items() if _is_shiftboss(top, entry)}
        ranked = [
            (
                top.name != os.fsdecode(head).strip().rpartition("/")[2],
                (entry / "HEAD").read_bytes() != head,
                (entry / "commondir").stat().st_mtime_ns,
                top,
            )
            for top, entry in linked.items()
            if ours.isdisjoint([top, *top.parents]) and (top / ".git").exists()
        ]
        return min(ranked)[-1] if ranked else project
    return project


def checkouts(project: Path) -> set[Path]:
    """Return the top of each of a project's checkouts, those of tasks included."""
    found = {checkout(project)}
    with contextlib.suppress(OSError, ValueError):
        found.update(top for top, _ in _linked(_git_folder(project)))
    return found


def users_checkouts(project: Path) -> set[Path]:
    """Return the top of each checkout that is not Shiftboss's, or inside one of Shiftboss's."""
    ours = {top for top, entry in _linked(_git_folder(project)) if _is_shiftboss(top, entry)}
    return {top for top in checkouts(project) if ours.isdisjoint([top, *top.parents])}


def is_in_tasks_worktree(path: Path) -> bool:
    entries = ((folder, _pointer(folder / ".git", "gitdir: ")) for folder in (path, *path.parents))
    return any(entry and _is_shiftboss(folder, entry) for folder, entry in entries)


def _is_shiftboss(top: Path, entry: Path) -> bool:
    return worktree_folders.is_for_checks(top.name) or (entry / OWNER_FILE).exists()


def _linked(git: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each linked worktree, with its own git folder."""
    for entry in git.glob("worktrees/*"):
        with contextlib.suppress(FileNotFoundError):  # It is being removed.
            if pointer := _pointer(entry / "gitdir"):
                yield pointer.parent, entry


def _git_folder(project: Path) -> Path:
    git = project / ".git"
    return git if git.is_dir() else _pointer(git, "gitdir: ") or project


def _pointer(path: Path, prefix: str = "") -> Path | None:
    """Return the path that one of git's one-line files names."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        line = os.fsdecode(file.readline(_MAX_POINTER_BYTES)).rstrip("\r\n")
    if not line.startswith(prefix):
        return None
    return Path(os.path.realpath(path.parent / line.removeprefix(prefix)))
