"""Names the files in a checkout that its hooks and filters need, and that may be untracked."""

import glob
import os

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.equipping import git_settings

_PRE_COMMIT = ".pre-commit-config.yaml"
_TOOLS_SETTINGS = (
    *(_PRE_COMMIT, ".lfsconfig", ".gitattributes"),
    *("lefthook*.*", ".lefthook*", ".config/lefthook*.*"),
)


async def patterns(checkout: Git) -> list[str]:
    """Return patterns as for a project's `copy`."""
    return [*_TOOLS_SETTINGS, *map(glob.escape, await _folders(checkout))]


async def to_send(checkout: Git) -> set[str]:
    """Return the untracked files that hooks need on another machine.

    A person's overrides of a tool's settings are left out, since they may hold secrets.
    """
    wanted = (f":(literal){path}" for path in (_PRE_COMMIT, *await _folders(checkout)))
    return set((await checkout("ls-files", "--others", "-z", "--", *wanted, check=False)).fields)


async def _folders(checkout: Git) -> list[str]:
    """Return `core.hooksPath` if git looks for it among each worktree's own files."""
    folders = (await git_settings.read(checkout)).get(git_settings.HOOKS_PATH, [])[-1:]
    return [os.path.normpath(path) for path in folders if git_settings.is_in_project(path)]
