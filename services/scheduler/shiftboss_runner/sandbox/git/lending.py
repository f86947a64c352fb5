"""Gives a sandbox its view of the repository, and keeps the real one in step while it lives."""

import asyncio
import contextlib
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from pathlib import Path

from shiftboss_common import worktree_folders
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git import branch_names, worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background
from shiftboss_runner.sandbox.git import (
    collecting,
    loans,
    private_repositories,
    refs,
    settings,
    submodules,
    syncing,
)
from shiftboss_runner.sandbox.git.loans import Loan, Record
from shiftboss_runner.sandbox.git.settings import Setting
from shiftboss_runner.sandbox.git.untrusted import Folder
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

_POLL_SECONDS = 1.0
_GLOBAL = Path("/run/shiftboss-git/global")
_GIT = Git(Path("/"), {})
_open_sandboxes = Counter[Path]()  # By the task's private folder.


@contextlib.asynccontextmanager
async def lend(request: Request) -> AsyncIterator[Grant]:
    private = request.private

    async def sync() -> None:
        try:
            await syncing.sync_all(private, _GIT)
        except (
            ShiftbossError,
            OSError,
        ) as error:  # Saving the work meets it again, and reports it.
            log.warning("could not sync a sandbox's git", path=request.top, cause=str(error))

    async def keep_synced() -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await sync()

    grant = await prepare(request)
    _open_sandboxes[private] += 1
    try:
        async with in_background(keep_synced):
            yield grant
    finally:
        _open_sandboxes[private] -= 1
        if not _open_sandboxes[private]:
            del _open_sandboxes[private]
    await sync()


async def prepare(request: Request) -> Grant:
    """Make or refresh the private repositories, and return what a sandbox needs to use them."""
    git, top = _GIT.at(request.top), request.top
    if (top / ".git").is_symlink():
        raise FailedPrecondition(
            f"A sandbox cannot protect {top}/.git, since it is a symbolic link; replace it with a"
            " file that says `gitdir: PATH`, or use --no-sandbox."
        )
    read = partial(settings.read, variables=request.variables, users_path=request.users_path)
    async with syncing.lock(request.private):
        paths = await _checkouts(request, git)
        everything = await read(top if paths else Path("/"))
        mounts = await asyncio.to_thread(lambda: [*_home_mounts(request, everything)])
        for path in paths:
            found = await read(top / path) if path else everything
            loan = await _loan(request, git, path, found)
            mounts += [*private_repositories.mounts(loan), *_hooks(loan, found, request.home)]
    variables = dict(settings.overrides(request.variables, request.home))
    return Grant(
        mounts, variables={n: v for n, v in variables.items() if n not in request.task.env}
    )


async def end_in_place(private: Path) -> list[str]:
    """Collect the last of a run that worked in place, and return notes."""
    await syncing.sync_all(private, _GIT)
    for loan in syncing.current(private):
        await collecting.hand_over_stashes(loan, loan.real_git(_GIT))
    return await syncing.take_notes(private)


async def _checkouts(request: Request, git: Git) -> list[str]:
    """Return the checkouts to lend, as paths from the top, which itself is ""."""
    top = request.top
    if request.task.worktree:
        # The task may make a repository of its own where a submodule was.
        inner = [path for path in submodules.trusted(top) if submodules.is_checked_out(top / path)]
        submodules.set_trusted(top, inner)
        return ["", *inner] if loans.git_folders(top) else []
    # In place they are looked for only once, before the task can add any.
    if not (file := request.private / "git" / "checkouts").exists():
        found = ["", *await submodules.checked_out(git)] if loans.git_folders(top) else []
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"".join(os.fsencode(path) + b"\0" for path in found))
    return os.fsdecode(file.read_bytes()).split("\0")[:-1]


async def _loan(request: Request, git: Git, path: str, found: Sequence[Setting]) -> Loan:
    top, task, shown = request.top / path, request.task, settings.shown(found)
    folder, folders = Loan.folder_for(request.private, path), loans.git_folders(top)
    if folders is None:
        raise FailedPrecondition(f"{top} has lost its git folder.")
    loan = Loan.read(folder)
    if loan and (loan.top, loan.own, loan.common) == (top, *folders):
        await (syncing.reset if loan.record.is_for_checks else syncing.sync)(loan, git)
        await refs.refresh(loan, loan.real_git(git))
    else:
        is_tasks = bool(task.worktree and task.branch and not path)
        record = Record(
            top=str(top),
            own=str(folders[0]),
            common=str(folders[1]),
            kept_refs=f"{branch_names.refs_of(task)}sandbox/",
            in_place=not task.worktree,
            is_for_checks=bool(task.worktree) and worktree_folders.is_for_checks(request.top.name),
            branch=refs.HEADS + task.branch if is_tasks else "",
            is_branch_fixed=is_tasks,
            object_format=settings.last(found, "extensions.objectformat", "sha1"),
        )
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(parents=True)
        loan = Loan(folder, record)
        await private_repositories.create(loan, git, shown)
        await refs.refresh(loan, loan.real_git(git))
        await syncing.reset(loan, git)
    is_idle = not _open_sandboxes[request.private]
    await asyncio.to_thread(private_repositories.refresh, loan, shown, is_idle=is_idle)
    return loan


def _home_mounts(request: Request, found: Sequence[Setting]) -> Iterator[Mount]:
    """Provide the settings of the user's home, which a sandbox does not see."""
    configs = Path(request.variables.get("XDG_CONFIG_HOME") or request.home / ".config", "git")
    entries = [
        ("core.excludesfile", str(configs / "ignore")),
        ("core.attributesfile", str(configs / "attributes")),
    ]
    has_own_system = "GIT_CONFIG_SYSTEM" in request.variables
    for one in settings.shown(found):
        is_variable = one.scope == "command" and one.file is None
        if is_variable or one.scope == "global" or (one.scope == "system" and has_own_system):
            entries.append((one.key, _expanded(one.value, request.home)))
    folder = request.private / "git" / "global"
    private_repositories.write_settings(folder, _GLOBAL, entries, request.top)
    request.private_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (home := Folder(request.private_home)).status(".gitconfig"):
        home.write(".gitconfig", worktree_settings.as_file(private_repositories.including(_GLOBAL)))
    yield Mount(_GLOBAL, folder)


def _hooks(loan: Loan, found: Sequence[Setting], home: Path) -> Iterator[Mount]:
    """Show a folder of hooks that is neither among the checkout's files nor in its git folder."""
    folder = Path(_expanded(settings.last(found, "core.hookspath"), home))
    is_elsewhere = not any(map(folder.is_relative_to, (loan.top, loan.common)))
    if folder.is_absolute() and is_elsewhere and folder.is_dir():
        yield Mount.of(folder)


def _expanded(value: str, home: Path) -> str:
    return f"{home}{value[1:]}" if value.startswith("~/") else value
