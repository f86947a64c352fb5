"""Makes the git of a run ignore what was copied into its worktree, or made by set-up.

`info/exclude` and the repository's settings are shared with the user's checkouts. So a variable of
the run names a file of settings, which applies only to this worktree.
"""

import os
import re
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.supplied import copies
from shiftboss_runner.sandbox.git.untrusted import Folder

_PATTERNS = "shiftboss-excludes"
_SETTINGS = "shiftboss-excludes.config"
# Not GIT_CONFIG_KEY_0: agents withhold variables with KEY in their names, and git then fails.
_VARIABLE = "GIT_CONFIG_PARAMETERS"


async def write(git: Git) -> None:
    """Write the patterns, after those of the user's own file, which this one takes the place of."""
    if not (provided := copies.copied(git.directory)):
        return
    seen = await git("ls-files", "--others", "--exclude-standard", "-z")
    folders = {path for path in provided if path.endswith("/")}
    paths = sorted(folders | provided.intersection(seen.fields))
    ours = "".join(f"\n/{_escaped(path)}" for path in paths if "\n" not in path)
    folder = worktrees.git_folder(git.directory).resolve()
    write_private(folder / _PATTERNS, await _users_patterns(git) + os.fsencode(f"{ours}\n"))
    if not (folder / _SETTINGS).exists():
        setting = ("core.excludesFile", str(folder / _PATTERNS))
        await git("config", "--file", str(folder / _SETTINGS), *setting)


def added_to(variables: dict[str, str], worktree: Path) -> dict[str, str]:
    """Return a run's variables, with the one that applies the patterns if there are any."""
    try:
        folder = worktrees.git_folder(worktree).resolve()
    except OSError:
        return variables
    if not (folder / _SETTINGS).exists():
        return variables
    key, value = f"includeIf.gitdir:{_escaped(str(folder))}.path", str(folder / _SETTINGS)
    settings = (variables.get(_VARIABLE), f"{_quoted(key)}={_quoted(value)}")
    return variables | {_VARIABLE: " ".join(filter(None, settings))}


async def _users_patterns(git: Git) -> bytes:
    variables = {**os.environ, **git.env}
    configs = variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME', '')}/.config"
    asked = ("--type=path", f"--default={configs}/git/ignore", "--get", "core.excludesFile")
    file = git.directory / (await git("config", *asked)).text
    # A sandboxed task sees the patterns, and could make a file in its worktree a link to a secret.
    if Path(os.path.normpath(file)).is_relative_to(git.directory) and submodules.is_guarded(git):
        return Folder(git.directory).read(os.path.relpath(file, git.directory)) or b""
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _escaped(path: str) -> str:
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)


def _quoted(word: str) -> str:
    return "'" + word.replace("'", r"'\''") + "'"
