"""Creates and repairs a task's worktree. Marker files in its git folder record its state."""

import asyncio
import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git, Outcome
from shiftboss_runner.host import layouts
from shiftboss_runner.repos.equipping import git_settings, hook_guard, submodules
from shiftboss_runner.repos.restoring import backed_up, relinking
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.sandbox.git.submodules import set_trusted

_OWNER = layouts.OWNER_FILE
_FILLED = "shiftboss-filled"
SET_UP = "shiftboss-set-up"
COPIED = "shiftboss-copied"


def git_folder(worktree: Path) -> Path:
    """Return a linked worktree's git folder. Raise OSError if it is not a linked worktree."""
    pointer = os.fsdecode((worktree / ".git").read_bytes())
    return worktree / pointer.removeprefix("gitdir: ").removesuffix("\n")


def is_ready(worktree: Path, work: Work) -> bool:
    """Return whether the folder is this task's worktree, and is completely checked out."""
    return _is_own(worktree, work) and is_filled(worktree)


def is_filled(worktree: Path) -> bool:
    return (git_folder(worktree) / _FILLED).exists()


def mark_filled(worktree: Path) -> None:
    (git_folder(worktree) / _FILLED).touch()


async def entry_of(git: Git, work: Work) -> Path | None:
    """Return the git folder of the task's worktree, whatever path git has on record for it."""
    common = (await git("rev-parse", "--path-format=absolute", "--git-common-dir")).text
    for owner in Path(common).glob(f"worktrees/*/{_OWNER}"):
        with contextlib.suppress(OSError, ValueError):
            if owner.read_text() == work.key:
                return owner.parent
    return None


def is_empty_or_own(worktree: Path, work: Work) -> bool:
    return _is_own(worktree, work) or all(path.name == ".git" for path in worktree.iterdir())


async def checkouts(git: Git) -> dict[Path, str]:
    """Return each worktree of the repository, with its branch or ""."""
    found: dict[Path, str] = {}
    for block in (await git("worktree", "list", "--porcelain")).text.split("\n\n"):
        lines = dict(line.partition(" ")[::2] for line in block.split("\n"))
        if "worktree" in lines:
            found[Path(lines["worktree"])] = lines.get("branch", "").removeprefix(HEADS)
    # With a separate git folder, as in a submodule, git lists that in place of the main worktree.
    if (git.directory / ".git").is_file():
        own = git_folder(git.directory).resolve()
        return {git.directory if path == own else path: branch for path, branch in found.items()}
    return found


async def refuse_if_checked_out(git: Git, work: Work, branch: str) -> set[Path]:
    """Raise if the branch is checked out elsewhere. Return the paths of all the worktrees."""
    known = await checkouts(git)
    for path, its_branch in known.items():
        if its_branch == branch and path != Path(work.task.worktree):
            raise FailedPrecondition(
                f"{branch} is checked out in {path}, and git lets a branch be in one place only;"
                " switch to another there, or archive the task that has it, and retry."
            )
    return set(known)


async def fast_forward(git: Git, branch: str, commit: str) -> Outcome:
    """Fast-forward a checkout of the user's, unless that would overwrite any of their files."""
    # By default git overwrites ignored files, and the user's settings can make it stash or squash.
    plainly = ("-c", f"branch.{branch}.mergeOptions=", "merge", "-q", "--ff-only")
    return await git(*plainly, "--no-autostash", "--no-overwrite-ignore", commit, check=False)


async def register(git: Git, work: Work) -> list[str]:
    """Make an empty worktree unless there is one, and return notes. Hold the repository's lock."""
    path, branch = Path(work.task.worktree), work.task.branch
    if _is_own(path, work):
        return []
    await _disown_other(git, work)
    known = await refuse_if_checked_out(git, work, branch)
    notes = await _clear_away(git, path)
    backed_up.file_of(path).unlink(missing_ok=True)  # The record describes files that are gone.
    if path in known:  # Remove only this entry, since `prune` would remove the user's too.
        await git("worktree", "remove", "--force", "--force", str(path), check=False)
    # Set the branch separately: `worktree add` detaches at a full ref, and a short name may match a
    # tag.
    await git("worktree", "add", "--no-checkout", "--detach", str(path), f"{HEADS}{branch}")
    await git.at(path)("symbolic-ref", "HEAD", f"{HEADS}{branch}")
    (git_folder(path) / _OWNER).write_text(work.key)
    return notes


async def register_filled(git: Git, work: Work) -> None:
    """Make a worktree of a folder that has its files already. Hold the repository's lock."""
    path, ref = Path(work.task.worktree), f"{HEADS}{work.task.branch}"
    await refuse_if_checked_out(git, work, work.task.branch)
    # git adds a worktree only in an empty folder.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{path.name}.") as folder:
        await git("worktree", "add", "--no-checkout", "--detach", folder, ref)
        await git.at(folder)("read-tree", ref)
        await git.at(folder)("symbolic-ref", "HEAD", ref)
        mark_filled(Path(folder))
        entry = git_folder(Path(folder)).resolve()
        (entry / _OWNER).write_text(work.key)
        set_trusted(entry, [])  # A sandboxed task may have made any repository among the files.
    await relinking.attach(git, path, entry)


async def fill(git: Git, work: Work, lock: asyncio.Lock) -> list[str]:
    """Check the files out, which can take long and needs no lock. Return notes."""
    path = Path(work.task.worktree)
    await equip(git, path, lock)
    if is_ready(path, work):
        return []
    (git_folder(path) / "index.lock").unlink(missing_ok=True)
    await git.at(path)("reset", "-q", "--hard")
    notes = await submodules.fill(git.at(path), work.repository, lock)
    mark_filled(path)
    return notes


async def equip(git: Git, worktree: Path, lock: asyncio.Lock) -> None:
    """Give a worktree the checkout's present settings, before files are checked out or used."""
    await hook_guard.protect(git, lock)
    checkout = git.at(layouts.checkout(git.directory))
    await git_settings.carry_to_worktree(checkout, git.at(worktree), git_folder(worktree))


async def _disown_other(git: Git, work: Work) -> None:
    """Release the task's branch from a worktree that the task had at another path.

    Either the old home created that worktree after the backup that this home was restored from, or
    it was deleted from a folder that gets no new worktrees. Its files are left as they are.
    """
    if not (entry := await entry_of(git, work)):
        return
    other = Path(os.path.normpath(entry / relinking.named_in(entry / "gitdir"))).parent
    if other == Path(work.task.worktree):
        return
    if not _is_own(other, work):
        await asyncio.to_thread(shutil.rmtree, entry)
        return
    await git.at(other)("update-ref", "--no-deref", "HEAD", "HEAD", check=False)
    (entry / _OWNER).unlink()


def _is_own(worktree: Path, work: Work) -> bool:
    try:
        return (git_folder(worktree) / _OWNER).read_text() == work.key
    except (OSError, ValueError):
        return False


async def _clear_away(git: Git, path: Path) -> list[str]:
    """Free the path. Its contents may be the only copy of some work, so they are moved aside."""
    with contextlib.suppress(OSError):
        if os.listdir(path) == [".git"]:  # noqa: PTH208
            (path / ".git").unlink()
        path.rmdir()
    if not os.path.lexists(path):
        return []
    names = (path.with_name(f"{path.name}.kept-{n}") for n in itertools.count(1))
    aside = path.rename(next(name for name in names if not os.path.lexists(name)))
    await git("worktree", "repair", str(aside), check=False)
    return [f"{path} was not this task's worktree any more, so it was moved to {aside}."]
