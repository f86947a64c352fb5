"""Checks that new worktrees get a path which Makefiles can use."""

import shlex

from shiftboss_common import worktree_folders
from shiftboss_common.home import Home
from shiftboss_runner.checkup.findings import Finding, State


def check_worktrees(home: Home) -> list[Finding]:
    """Check the worktrees' path. Report nothing if the default, in the home, is usable."""
    folder = worktree_folders.current(home)
    if not worktree_folders.needs_quoting(worktree_folders.inside(home)):
        return []
    if not worktree_folders.needs_quoting(folder):
        return [Finding("worktrees", "path", State.OK, f"new ones go to {folder}")]
    if parent := worktree_folders.parent_outside(home):
        return [Finding("worktrees", "path", State.OK, f"new ones go to a folder in {parent}")]
    link = shlex.quote(str(home.path / worktree_folders.OUTSIDE))
    detail = f"{folder} has a space or a special character, which breaks many Makefiles"
    fix = f"make a private folder whose path has none, and run `ln -s /THAT/FOLDER {link}`"
    return [Finding("worktrees", "path", State.NOTE, detail, fix)]
