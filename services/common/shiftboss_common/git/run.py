"""Runs git without prompts, optional locks or background work, and ends it with its caller."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from shiftboss_common.disks import disk_full, is_full
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git import worktree_settings
from shiftboss_common.processes import signals
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import encodable, one_line

TIMEOUT_SECONDS = 600.0
_GRACE_SECONDS = 2
_QUOTED_CHARACTERS = 600
# Variables that would point git at a repository other than its directory's, or change how it reads
# paths.
REDIRECTIONS = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "COMMON_DIR", "INDEX_FILE", "PREFIX"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "NAMESPACE", "QUARANTINE_PATH"),
        *("GRAFT_FILE", "SHALLOW_FILE", "CONFIG", "EXTERNAL_DIFF", "DIFF_OPTS"),
        *("LITERAL_PATHSPECS", "GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS"),
    )
)
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": ":",  # git takes this for "no editor", and needs no program on the PATH.
    "GIT_OPTIONAL_LOCKS": "0",
}
_SETTINGS = (
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    "core.quotePath=false",
    "core.safecrlf=false",  # Else one file with other line endings would keep all from being saved.
)
# git does not always report a full disk. Lines that start with "remote:" do not match, since they
# are about another machine's disk.
_NO_SPACE = re.compile(
    r"^(error|fatal): .*(No space left on device|Disk quota exceeded|Out of diskspace)$", re.M
)
_FIXED_DATE = "946684800 +0000"
_FALLBACK_IDENTITY = {"NAME": "Shiftboss", "EMAIL": "shiftboss@localhost"}


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The NUL-separated fields that a command prints when given -z."""
        return [os.fsdecode(field) for field in self.stdout.split(b"\0") if field]

    @property
    def error_message(self) -> str:
        masked = current_masker.get().mask(self.stderr)  # A hook can print the task's secrets.
        message = one_line(masked[-_QUOTED_CHARACTERS:], _QUOTED_CHARACTERS)
        return message or f"status {self.code}"


async def git(
    directory: Path | str,
    *args: str,
    input: bytes | None = None,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float = TIMEOUT_SECONDS,
    inherits: bool = True,
    wrapper: Sequence[str] = (),
) -> Outcome:
    """Run git in a directory, with `env` added to this process's environment if it `inherits`."""
    inherited = {name: value for name, value in os.environ.items() if name not in REDIRECTIONS}
    variables = {**(inherited if inherits else {}), **(env or {}), **_VARIABLES}
    variables |= worktree_settings.variables(Path(directory), variables)
    program = shutil.which("git", path=variables.get("PATH")) or shutil.which("git")
    if program is None:
        raise FailedPrecondition("git is not on the PATH; install it, or use --in-place.")
    name = subcommand(args)
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    command = [*wrapper, program, "-C", str(directory), *settings, *args]
    try:
        outcome = await execute(command, variables, "/", input=input, timeout=timeout)
    except TimeoutError:
        late = f"`git {name}` did not finish within {timeout:g} s in {directory}."
        raise FailedPrecondition(encodable(late), reason="GIT_FAILED") from None
    if outcome.code and (_NO_SPACE.search(outcome.stderr) or (check and is_full(directory))):
        raise disk_full(encodable(str(directory)))
    if check and outcome.code:
        failed = f"`git {name}` failed in {directory}: {outcome.error_message}"
        raise FailedPrecondition(encodable(failed), reason="GIT_FAILED")
    return outcome


def subcommand(args: Sequence[str]) -> str:
    return next((arg for arg in args if not arg.startswith("-") and "=" not in arg), "")


async def execute(
    command: Sequence[str],
    env: Mapping[str, str],
    directory: Path | str,
    *,
    input: bytes | None,
    timeout: float,
) -> Outcome:
    """Run a program. On a timeout, end it and its children, and then raise TimeoutError."""
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL if input is None else asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=env,
        cwd=directory,
        start_new_session=True,  # Without a terminal, ssh cannot prompt either.
    )
    try:
        async with asyncio.timeout(timeout):
            stdout, stderr = await process.communicate(input)
    except (TimeoutError, asyncio.CancelledError):
        await _terminate(process)
        raise
    return Outcome(await process.wait(), stdout, stderr.decode(errors="replace"))


async def _terminate(process: asyncio.subprocess.Process) -> None:
    try:
        signals.send_to_group(process.pid, signal.SIGTERM)  # git removes its lock files on SIGTERM.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                await process.wait()
    finally:
        signals.send_to_group(process.pid, signal.SIGKILL)


# Runs git with these arguments, through a wrapper if one is given.
Start = Callable[["Git", Sequence[str], Sequence[str]], Awaitable[Outcome]]


class Guard(Protocol):
    """Decides how git runs among files that an untrusted program can write."""

    async def run(self, git: "Git", args: Sequence[str], start: Start) -> Outcome: ...

    def worktree_of(self, directory: Path) -> Path | None: ...

    async def is_trusted(self, git: "Git") -> bool: ...

    async def trust(self, git: "Git") -> None: ...


@dataclass(frozen=True)
class Git:
    """Runs git in one directory, with a task's environment and by default without hooks."""

    directory: Path
    env: Mapping[str, str]
    index: Path | None = None  # Used in place of the checkout's own.
    inherits: bool = True  # Whether `env` is added to this process's environment, or replaces it.
    guard: Guard | None = None

    async def __call__(
        self,
        *args: str,
        input: bytes | None = None,
        check: bool = True,
        hooks: bool = False,
        timeout: float = TIMEOUT_SECONDS,
    ) -> Outcome:
        args = args if hooks else ("-c", "core.hooksPath=/dev/null", *args)

        async def start(own: Git, args: Sequence[str], wrapper: Sequence[str]) -> Outcome:
            # If the folder has lost its .git, git must not fall back to a repository around it.
            env = {**own.env, "GIT_CEILING_DIRECTORIES": str(own.directory.parent)}
            if own.index:
                env["GIT_INDEX_FILE"] = str(own.index)
            return await git(
                own.directory,
                *args,
                input=input,
                env=env,
                check=check,
                timeout=timeout,
                inherits=own.inherits,
                wrapper=wrapper,
            )

        return await (self.guard.run(self, args, start) if self.guard else start(self, args, ()))

    def at(self, directory: Path | str) -> "Git":
        return Git(self.directory / directory, self.env, inherits=self.inherits, guard=self.guard)

    def using(self, **variables: str) -> "Git":
        return replace(self, env={**self.env, **variables})

    async def commit_of(self, name: str) -> str:
        """Return the commit that a full ref or an id names, or "" if there is none."""
        asked = ("rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return name and (await self(*asked, check=False)).text

    async def tree_of(self, commit: str) -> str:
        return (await self("rev-parse", f"{commit}^{{tree}}")).text

    async def changed_paths(self, before: str, after: str) -> list[str]:
        return (await self("diff-tree", "-r", "--name-only", "-z", before, after)).fields

    async def current_branch(self) -> str:
        ref = (await self("symbolic-ref", "-q", "HEAD", check=False)).text
        return ref.removeprefix("refs/heads/")

    async def refs(self, *prefixes: str) -> dict[str, str]:
        listed = await self("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.split(" ") for line in listed.text.split("\n") if line)

    async def change_refs(self, *commands: str) -> None:
        """Apply these `git update-ref --stdin` commands atomically."""
        lines = "".join(f"{command_line}\n" for command_line in commands)
        await self("update-ref", "-m", "Shiftboss", "--stdin", input=os.fsencode(lines))

    async def fetch(self, source: str, refspec: str) -> None:
        options = ("-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        await self("fetch", *options, source, refspec)

    async def contains(self, commit: str, ancestor: str) -> bool:
        if commit == ancestor:
            return True
        return not (await self("merge-base", "--is-ancestor", ancestor, commit, check=False)).code

    async def merged_tree(self, ours: str, theirs: str) -> tuple[str, list[str]]:
        """Return the tree of a merge and the paths that conflict in it. No checkout is touched."""
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        merge = await self("merge-tree", *options, ours, theirs, check=False)
        if merge.code == 129:
            raise FailedPrecondition("Merging branches needs git 2.38 or later; upgrade git.")
        if not merge.stdout:
            raise FailedPrecondition(f"git cannot merge them: {one_line(merge.stderr, 400)}")
        tree, *conflicts = merge.fields
        return tree, conflicts or ["a directory"] * merge.code

    async def applied(self, start: str, head: str, onto: str) -> tuple[str, list[str]]:
        """Return the tree of `onto` with the changes from `start` to `head`, and any conflicts.

        Unlike a merge, this takes nothing else from the history of `head`. `merge-tree` accepts a
        merge base only from git 2.40 on, so each side is made a child of `start`.
        """
        fixed = self.as_shiftboss().with_fixed_dates()
        ours = await fixed.commit(f"{onto}^{{tree}}", [start], "The base\n")
        theirs = await fixed.commit(f"{head}^{{tree}}", [start], "The task\n")
        return await self.merged_tree(ours, theirs)

    async def commit(self, tree: str, parents: list[str], message: str) -> str:
        """Make an unsigned commit, as the user if git knows who that is."""
        args = ["commit-tree", "--no-gpg-sign", tree, *(w for p in parents for w in ("-p", p))]
        text = message.replace("\0", "").encode(errors="replace")
        made = await self("-c", "user.useConfigOnly=true", *args, input=text, check=False)
        return (await self.as_shiftboss()(*args, input=text) if made.code else made).text

    def with_fixed_dates(self) -> "Git":
        """Return a `Git` with fixed commit dates, so that equal content gives equal commit ids."""
        return self.using(GIT_AUTHOR_DATE=_FIXED_DATE, GIT_COMMITTER_DATE=_FIXED_DATE)

    def as_shiftboss(self) -> "Git":
        roles = ("AUTHOR", "COMMITTER")
        return self.using(
            **{
                f"GIT_{r}_{part}": value
                for r in roles
                for part, value in _FALLBACK_IDENTITY.items()
            }
        )
