"""Names the files in a checkout that its hooks and filters need, and that may be untracked."""

import glob
import os

from shiftboss_common.git.run import Git
from shiftboss_runner.repos import git_settings

_TOOLS_SETTINGS = (
    *(".pre-commit-config.yaml", ".lfsconfig", ".gitattributes"),
    *("lefthook*.*", ".lefthook*", ".config/lefthook*.*"),
)


async def patterns(checkout: Git) -> list[str]:
    """Return patterns as for a project's `copy`."""
    folders = (await git_settings.read(checkout)).get(git_settings.HOOKS_PATH, [])[-1:]
    inside = filter(git_settings.is_in_project, folders)
    return [*_TOOLS_SETTINGS, *(glob.escape(os.path.normpath(folder)) for folder in inside)]
