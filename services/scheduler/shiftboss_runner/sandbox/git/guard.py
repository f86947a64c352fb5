"""Keeps the runner's own git from running what a sandboxed task wrote in its worktree.

In the worktree and its trusted submodules, git runs outside, with the user's settings and no hooks.
In any other repository there, whose settings are the task's, it runs in a sandbox.
"""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from shiftboss_common.git import run
from shiftboss_common.git.run import Git, Outcome
from shiftboss_runner.host import layouts, worktree_files
from shiftboss_runner.sandbox.git import drivers, large_files, loans, own_settings, submodules
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.own_settings import OwnSettings

MARKER = "shiftboss-sandboxed"  # In the git folder of a worktree that a sandbox has had.
# These read none of the worktree's files, and start no hook or other git.
_PLUMBING = {
    *("cat-file", "commit-tree", "config", "for-each-ref", "ls-tree", "merge-base", "mktree"),
    *("rev-list", "rev-parse", "symbolic-ref", "var", "remote"),
}
# Git starts `git status` in each submodule, which the task may have replaced with a repository of
# its own. No option turns that off for every command, but git looks for itself in GIT_EXEC_PATH.
_INNER_GIT = """#!/bin/sh
case $GIT_DIR in
"" | . | "$SHIFTBOSS_GIT_FOLDER") exec "$SHIFTBOSS_GIT" "$@" ;;
.git) [ "$(pwd -P)" = "$SHIFTBOSS_CHECKOUT" ] && exec "$SHIFTBOSS_GIT" "$@" ;;
esac
[ "$1" = status ] && exit
echo "git does not run in a repository that a sandboxed task made" >&2
exit 1
"""
_exec_paths: dict[str, str] = {}  # By git's program.


class Guard:
    def __init__(
        self,
        folders: Sequence[Path],
        is_sandboxed: Callable[[Path], bool],
        entrance: Callable[[Path], Awaitable[Path]],
    ) -> None:
        """Guard the worktrees in these folders.

        `is_sandboxed` says that a worktree is for a sandboxed task, even if it has no marker yet.
        `entrance` returns a program that runs its arguments in a worktree's sandbox.
        """
        self._folders = folders
        self._is_sandboxed = is_sandboxed
        self._entrance = entrance
        self._settings: dict[Path, dict[str, str]] = {}
        self._own_settings: dict[object, OwnSettings] = {}

    def worktree_of(self, directory: Path) -> Path | None:
        """Return the guarded worktree that a path is in, or leads to."""
        for path in (directory, Path(os.path.realpath(directory))):
            for folder in filter(path.is_relative_to, self._folders):
                top = folder.joinpath(*path.relative_to(folder).parts[:2])
                if (top / ".git").is_file() and (found := loans.git_folders(top)):
                    if (found[0] / MARKER).exists():
                        return top
                    if self._is_sandboxed(top):
                        (found[0] / MARKER).touch()
                        return top
        return None

    async def is_trusted(self, git: Git) -> bool:
        """Return whether no sandboxed task can have written the repository's settings."""
        if (top := self.worktree_of(git.directory)) in (None, git.directory):
            return True
        assert top is not None
        return git.directory in [top / path for path in await submodules.trusted(Git(top, git.env))]

    async def trust(self, git: Git) -> None:
        """Call this once a submodule has been cloned, before any task has had it."""
        if top := self.worktree_of(git.directory):
            await submodules.trust(Git(top, git.env), str(git.directory.relative_to(top)))

    async def run(self, git: Git, args: Sequence[str], start: run.Start) -> Outcome:
        name = run.subcommand(args)
        if name == "fetch":
            args = await self._fetching(git, args)
        if not (top := self.worktree_of(git.directory)):
            return await start(git, args, ())
        if not await self.is_trusted(git):
            outcome = await start(git, args, [str(await self._entrance(top))])
            return _within(git.directory, args, outcome) if name == "ls-files" else outcome
        # `git submodule` is only used to clone, and needs the real GIT_EXEC_PATH.
        if name in _PLUMBING or name == "submodule":
            return await start(git, args, ())
        found = await self._settings_of(git, top)
        overrides = list(drivers.turned_off(found))
        if name != "update-ref" and (commands := drivers.to_confine(found)):
            overrides += drivers.overrides(commands, await self._entrance(top))
        own = await self._own_settings_of(git, top, found)
        if name != "update-ref" and own.filters:
            overrides += drivers.of_task(own.filters, await self._entrance(top))
        if own.attributes:
            overrides.append(("core.attributesFile", str(own.attributes)))
        if own.excludes and "--exclude-standard" in args:
            at = args.index("--exclude-standard")
            args = [*args[:at], f"--exclude-from={own.excludes}", *args[at:]]
        args = [*(word for key, value in overrides for word in ("-c", f"{key}={value}")), *args]
        if url := found.get("lfs.url"):  # In a variable, since it may hold a password.
            git, args = git.using(SHIFTBOSS_LFS=url), ["--config-env=lfs.url=SHIFTBOSS_LFS", *args]
        return await start(await _without_submodules(git, top), args, ())

    async def _settings_of(self, git: Git, top: Path) -> dict[str, str]:
        if git.directory not in self._settings:
            keys = f"{drivers.KEYS}|{large_files.KEYS}"
            listed = await git("config", "-z", "--get-regexp", keys, check=False)
            found = dict(one.partition("\n")[::2] for one in listed.fields)
            if any(key.startswith("filter.") and "lfs" in value for key, value in found.items()):
                checkout = layouts.checkout(layouts.locate(str(top))[1])
                users = checkout / git.directory.relative_to(top)
                found["lfs.url"] = await large_files.server(git, found, users)
            self._settings[git.directory] = found
        return self._settings[git.directory]

    async def _own_settings_of(self, git: Git, top: Path, users: Collection[str]) -> OwnSettings:
        path = "" if git.directory == top else str(git.directory.relative_to(top))
        loan = Loan.read(Loan.folder_for(worktree_files.sandbox_folder(top), path))
        # A cached answer must not outlast a command of the task's, which may change these files.
        names = ("config", "info/exclude", "info/attributes")
        found = (loan.private.status(name) for name in names) if loan else ()
        key = (git.directory, *(status and status.st_ctime_ns for status in found))
        if key not in self._own_settings:
            self._own_settings[key] = await own_settings.read(git, loan, users)
        return self._own_settings[key]

    async def _fetching(self, git: Git, args: Sequence[str]) -> Sequence[str]:
        """Make a fetch read a task's own repository in the sandbox, since it may link elsewhere."""
        for source in (git.at(arg) for arg in args if arg.startswith("/")):
            if (top := self.worktree_of(source.directory)) and not await self.is_trusted(source):
                server = shlex.join(
                    [str(await self._entrance(top)), program_of(git), "upload-pack"]
                )
                at = args.index("fetch") + 1
                checked = ("-c", "fetch.fsckObjects=true")
                return [*checked, *args[:at], f"--upload-pack={server}", *args[at:]]
        return args


def program_of(git: Git) -> str:
    return shutil.which("git", path=git.env.get("PATH")) or shutil.which("git") or "git"


async def _without_submodules(git: Git, top: Path) -> Git:
    """Return a `Git` whose commands start no git in another repository."""
    script = worktree_files.sandbox_folder(top) / "git" / "exec" / "git"
    if not script.exists():
        worktree_files.write(script, _INNER_GIT, executable=True)
    if (program := program_of(git)) not in _exec_paths:
        _exec_paths[program] = (await Git(Path("/"), git.env)("--exec-path")).text
    folders = loans.git_folders(git.directory)
    return git.using(
        GIT_EXEC_PATH=str(script.parent),
        PATH=os.pathsep.join((git.env.get("PATH", os.defpath), _exec_paths[program])),
        SHIFTBOSS_GIT=program,
        SHIFTBOSS_GIT_FOLDER=str(folders[0] if folders else ""),
        SHIFTBOSS_CHECKOUT=str(git.directory),
    )


def _within(directory: Path, args: Sequence[str], listed: Outcome) -> Outcome:
    """Drop the listed paths that lead out of a directory. Callers may move or delete them."""
    has_prefix = r"\S " * ("-v" in args) + r"(\d+ \w+ \d\t)?"

    @functools.cache
    def is_real(folder: Path) -> bool:
        return folder.is_relative_to(directory) and Path(os.path.realpath(folder)) == folder

    def stays(field: str) -> bool:
        path = directory / re.sub(f"^{has_prefix}", "", field)
        # A folder is listed with a slash, and callers go into it.
        return path.name != ".." and is_real(path if field.endswith("/") else path.parent)

    kept = b"".join(os.fsencode(field) + b"\0" for field in filter(stays, listed.fields))
    return replace(listed, stdout=kept)
