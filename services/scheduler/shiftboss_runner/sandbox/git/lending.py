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
from shiftboss_common.home import Home
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_runner.host import layouts
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.git import (
    guard,
    in_place,
    loans,
    nested,
    private_repositories,
    refs,
    settings,
    side_refs,
    submodules,
    syncing,
)
from shiftboss_runner.sandbox.git.loans import Loan, Record
from shiftboss_runner.sandbox.git.settings import Setting
from shiftboss_runner.sandbox.git.untrusted import Folder
from shiftboss_runner.sandbox.macos import git_wrapper
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

_POLL_SECONDS = 1.0
_GLOBAL = loans.SHOWN_IN / "global"
# In the task's private folder.
_LENT = "git/lent"
_UNSETTLED = "git/unsettled"
_NOTES = "git/notes"
_open_sandboxes = Counter[Path]()  # By the task's private folder.


@contextlib.asynccontextmanager
async def lend(request: Request, home: Home) -> AsyncIterator[Grant]:
    private = request.private

    async def sync() -> None:
        try:
            await syncing.sync_all(private)
        except (ShiftbossError, OSError) as error:  # Saving the work will report it.
            log.warning("could not sync a sandbox's git", path=request.top, cause=str(error))

    async def keep_synced() -> None:
        seen: list[str] = []
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(OSError):  # The worktree is being deleted.
                if (stamps := await asyncio.to_thread(syncing.stamps, private)) != seen:
                    seen = stamps
                    await sync()

    _open_sandboxes[private] += 1
    try:
        grant = await prepare(request)
        if not request.task.worktree:
            await asyncio.to_thread(in_place.begin, request, home, _search_path(request))
        (private / _UNSETTLED).write_bytes(bytes(request.top))
        (private / _LENT).touch()
        async with in_background(keep_synced):
            yield grant
    finally:
        _open_sandboxes[private] -= 1
        if not _open_sandboxes[private]:
            del _open_sandboxes[private]
    await sync()
    if request.task.worktree:
        with contextlib.suppress(ShiftbossError, OSError):  # Likewise.
            await settle(private)


async def prepare(request: Request, *, refresh: bool = True) -> Grant:
    """Make or refresh the private repositories, and return what a sandbox needs to use them."""
    top = request.top
    if (top / ".git").is_symlink():
        raise FailedPrecondition(
            f"A sandbox cannot protect {top}/.git, since it is a symbolic link; replace it with a"
            " file that says `gitdir: PATH`, or use --no-sandbox."
        )
    read = partial(settings.read, variables=request.variables, search_path=_search_path(request))
    async with syncing.lock(request.private):
        paths, mounts = await _checkouts(request)
        at_top = await read(top if "" in paths else Path("/"))
        mounts.append(await asyncio.to_thread(_users_settings, request, at_top))
        lent = []
        for path in paths:
            found = await read(top / path) if path else at_top
            lent.append(loan := await _loan(request, path, found, refresh=refresh))
            mounts += [*private_repositories.mounts(loan), *_hooks(loan, found, request.home)]
            mounts += in_place.mounts(loan, found) if loan.record.in_place else ()
    changed = settings.overrides(request.variables, request.home)
    grant = Grant(mounts, variables={n: value for n, value in changed if n not in request.task.env})
    return grant + git_wrapper.grant(request, lent) if macos.is_here() else grant


def last_lent(private: Path) -> int:
    """Return a value that changes whenever one of the task's commands gets a sandbox."""
    return (private / _LENT).stat().st_mtime_ns if (private / _LENT).exists() else 0


async def settle(private: Path) -> None:
    """Make the repositories that the task has made safe, unless it still has a sandbox."""
    async with syncing.lock(private):
        if _open_sandboxes[private] or not (marker := private / _UNSETTLED).exists():
            return
        top, lent = Path(os.fsdecode(marker.read_bytes())), syncing.current(private)
        if found := in_place.Found.read(private):
            notes = await in_place.settle(top, private, found, lent)
        else:
            known = [top / path for path in ("", *await submodules.trusted(Git(top, {})))]
            notes = await nested.disarm_worktree(
                top, [one for one in lent if one.top in known], known
            )
        if notes:
            with (private / _NOTES).open("a") as file:
                file.writelines(f"{one_line(encodable(note), 2000)}\n" for note in notes)
        marker.unlink()


async def take_back(private: Path) -> list[str]:
    """Collect what a task has done in its sandboxes, and return what a person should know."""
    try:
        await syncing.sync_all(private)
    finally:
        await settle(private)
    for loan in syncing.current(private):
        if loan.record.in_place:
            await side_refs.hand_over_stashes(loan, loan.real_git())
    notes = await syncing.take_notes(private)
    if (file := private / _NOTES).exists():
        notes += file.read_text().splitlines()
        file.unlink()
    return notes


async def restore_hooks(private: Path) -> None:
    """Give the private repositories the user's hooks again, whatever the task did to its copies."""
    async with syncing.lock(private):
        for loan in syncing.current(private):
            await asyncio.to_thread(private_repositories.copy_hooks, loan)


async def _checkouts(request: Request) -> tuple[list[str], list[Mount]]:
    """Return the checkouts to lend, as paths from the top, and mounts that protect the others."""
    top = request.top
    if request.task.worktree and (folders := loans.git_folders(top)):
        (folders[0] / guard.MARKER).touch()
        git = Git(top, {"PATH": _search_path(request)})
        paths = ["", *await submodules.trusted(git)]
        # The user's checkout is shown, where a submodule may have a git folder of its own.
        theirs = (layouts.checkout(request.project) / path / ".git" for path in paths[1:])
        return paths, [Mount(folder, None) for folder in theirs if folder.is_dir()]
    found = await in_place.find(top, request.private)
    entries = (top / path / ".git" for path in found.others)
    files = (top / name for name in found.project_files)
    return found.lent, [Mount.of(path) for path in (*entries, *files) if not path.is_symlink()]


async def _loan(request: Request, path: str, found: Sequence[Setting], *, refresh: bool) -> Loan:
    top, task, shown = request.top / path, request.task, settings.shown(found)
    folder, folders = Loan.folder_for(request.private, path), loans.git_folders(top)
    if folders is None:
        raise FailedPrecondition(f"{top} has lost its git folder.")
    loan = Loan.read(folder)
    if not (loan and (loan.top, loan.own, loan.common) == (top, *folders)):
        record = Record(
            top=str(top),
            own=str(folders[0]),
            common=str(folders[1]),
            kept_refs=f"{branch_names.refs_of(task)}sandbox/",
            search_path=_search_path(request),
            in_place=not task.worktree,
            is_for_checks=bool(task.worktree) and worktree_folders.is_for_checks(request.top.name),
            object_format=settings.last(found, "extensions.objectformat", "sha1"),
        )
        loan = Loan(folder, record)
        await _create(loan, found)
    elif not refresh:
        return loan
    if task.worktree and task.branch and not path:
        loan.record.branch, loan.record.is_branch_fixed = refs.HEADS + task.branch, True
    await refs.refresh(loan, loan.real_git())
    if loan.record.is_for_checks or not loan.record.outside:
        await syncing.reset(loan)
    else:
        await syncing.sync(loan)
    is_idle = refresh and _open_sandboxes[request.private] == 1
    await asyncio.to_thread(private_repositories.refresh, loan, shown, is_idle=is_idle)
    return loan


async def _create(loan: Loan, found: Sequence[Setting]) -> None:
    if loan.folder.exists():
        await asyncio.to_thread(shutil.rmtree, loan.folder)
    loan.folder.mkdir(parents=True)
    await private_repositories.create(loan, settings.shown(found))
    if loan.record.in_place:
        await in_place.note_what_git_runs(loan, found)


def _users_settings(request: Request, found: Sequence[Setting]) -> Mount:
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
    seen = folder if macos.is_here() else _GLOBAL
    private_repositories.write_settings(folder, seen, entries, request.top)
    request.private_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (home := Folder(request.private_home)).status(".gitconfig"):
        home.write(".gitconfig", worktree_settings.as_file(private_repositories.including(seen)))
    return Mount(_GLOBAL, folder)


def _hooks(loan: Loan, found: Sequence[Setting], home: Path) -> Iterator[Mount]:
    """Show a folder of hooks that is neither among the checkout's files nor in its git folder."""
    folder = Path(_expanded(settings.last(found, "core.hookspath"), home))
    is_elsewhere = not any(map(folder.is_relative_to, (loan.top, loan.common)))
    if folder.is_absolute() and is_elsewhere and folder.is_dir():
        yield Mount.of(folder)


def _search_path(request: Request) -> str:
    """Return the user's PATH, without the folders in which the task could put its own `git`."""
    folders = (Path(folder) for folder in request.users_path.split(os.pathsep))
    outside = (
        f for f in folders if f.is_absolute() and not f.resolve().is_relative_to(request.top)
    )
    return os.pathsep.join(map(str, outside))


def _expanded(value: str, home: Path) -> str:
    return f"{home}{value[1:]}" if value.startswith("~/") else value
