"""Finds the ignored files that a move to another commit would expose to the next commit."""

import os
import posixpath
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work


async def files(repos: Repos, work: Work, old: str, new: str) -> list[str]:
    """Return the task's files that git ignores with the tree `old`, and would not with `new`."""
    git = repos.git(work)
    if not _rule_files(await git.changed_paths(old, new)):
        return []
    links = tuple(f"{path}/" for path in await submodules.links_in(git, new))
    ignored = [
        path for path in (await repos.uncommitted(work)).ignored if not path.startswith(links)
    ]
    still = await _ignored_in(git, new, ignored) if ignored else set()
    return [path for path in ignored if path not in still]


async def _ignored_in(git: Git, tree: str, paths: list[str]) -> set[str]:
    """Git reads a .gitignore from the index if a sparse checkout lacks it, so none is written."""
    git_folder = (await git("rev-parse", "--absolute-git-dir")).text
    with tempfile.TemporaryDirectory() as folder:
        (empty := Path(folder, "files")).mkdir()
        there = git.at(empty).using(GIT_DIR=git_folder, GIT_WORK_TREE=str(empty))
        there = replace(there, index=Path(folder, "index"))
        await there("read-tree", tree)
        rules = _rule_files((await there("ls-files", "-z")).fields)
        await there("update-index", "--skip-worktree", "-z", "--stdin", input=_z(rules))
        # The prefix keeps a leading colon from being read as a pathspec's magic.
        asked = _z(f"./{path}" for path in paths)
        found = await there("check-ignore", "-z", "--stdin", input=asked, check=False)
    return {path.removeprefix("./") for path in found.fields}


def _rule_files(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if posixpath.basename(path) == ".gitignore"]


def _z(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
