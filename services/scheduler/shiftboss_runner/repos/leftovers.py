"""Commits what is left in a worktree to the task's branch, whatever state it was left in."""

import asyncio
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import one_line
from shiftboss_runner.repos import branches, staging, worktrees
from shiftboss_runner.repos.work import HEADS, Facts, Work

_SUBJECT_CHARACTERS = 72
_LOCK_SECONDS = 2.0
_POLL_SECONDS = 0.05
_HALF_DONE = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}


async def is_off_branch(git: Git, work: Work) -> bool:
    """Return whether saving would change the worktree's files."""
    return await git.current_branch() != work.task.branch


async def save(git: Git, work: Work) -> list[str]:
    """Leave the worktree clean and on its branch, and return what a person should know."""
    folder, ref = worktrees.git_folder(git.directory), f"{HEADS}{work.task.branch}"
    original = git.at(work.repository)
    await _break_stale_locks(folder / "index.lock", folder / "HEAD.lock")
    notes = await staging.commit_submodules(git, original, work, _message(work))
    if (folder / "rebase-merge").exists() or (folder / "rebase-apply").exists():
        notes.append(await _abort_rebase(git, work, folder))
    head = await git.commit_of("HEAD")
    half_done = [name for name in _HALF_DONE if (folder / name).exists()]
    merging = (folder / "MERGE_HEAD").read_text().split() if "MERGE_HEAD" in half_done else []
    for path in await staging.stage(git):
        await staging.keep_history(git.at(path), original, work.refs)
        notes.append(f"{path} is a git repository of its own; its files were committed as files.")
    left, tree = head, (await git("write-tree")).text
    if not head or merging or tree != await git.tree_of(head):
        left = await git.commit(tree, list(filter(None, [head, *merging])), _message(work))
    if await is_off_branch(git, work):
        notes.append(await _bring_back(git, work, left))
    elif left != head:
        await git("update-ref", "-m", "Shiftboss", ref, left, head)
    for command in (_HALF_DONE[name] for name in half_done):
        await git(command, "--quit")
        notes.append(
            f"A {command} was left half done, and was committed as it stood; look for conflict"
            " markers."
        )
    return notes


def _message(work: Work) -> str:
    subject = one_line(work.task.title, _SUBJECT_CHARACTERS) or f"Task {work.task.id}"
    return f"{subject}\n\nWhat task {work.task.id} left uncommitted, saved by Shiftboss.\n"


async def _break_stale_locks(*locks: Path) -> None:
    """Wait briefly for git's lock files to go, and then delete them.

    The run's processes are gone, so only a short-lived git, such as an editor's, can hold one.
    """
    for _ in range(round(_LOCK_SECONDS / _POLL_SECONDS)):
        if not any(lock.exists() for lock in locks):
            return
        await asyncio.sleep(_POLL_SECONDS)
    for lock in locks:
        lock.unlink(missing_ok=True)


async def _abort_rebase(git: Git, work: Work, folder: Path) -> str:
    """Save an unfinished rebase on a side branch, abort it, and return a note.

    In mid-rebase the files lack the commits yet to be replayed, so they are not the task's work.
    """
    await git("add", "--update")  # New files outlast the abort, and are committed after it.
    await staging.unstage_copies(git)
    tree = (await git("write-tree")).text
    left = await git.commit(tree, [await git.commit_of("HEAD")], _message(work))
    aside = await set_aside(git, work, left)
    command = "am" if (folder / "rebase-apply" / "applying").exists() else "rebase"
    await git.as_shiftboss()(command, "--abort")
    return (
        f"`git {command}` was left half done, so it was called off. How far it got is on {aside}."
    )


async def _bring_back(git: Git, work: Work, left: str) -> str:
    """Bring work left on another branch or a detached HEAD to the task's branch. Return a note.

    The other branch may be the user's, so it is never moved.
    """
    branch, ref = work.task.branch, f"{HEADS}{work.task.branch}"
    found = f"The worktree was left on {await git.current_branch() or 'no branch'}"
    note = f"{found}, so its work was brought to {branch}."
    before = await git.commit_of(ref)
    tip = before or (await Facts.read(git, work)).head
    if await git.contains(left, tip):
        tip = left
    elif not await git.contains(tip, left):
        related = not (await git("merge-base", tip, left, check=False)).code
        tree, conflicts = await git.merged_tree(tip, left) if related else ("", [])
        if related and not conflicts:
            tip = await git.commit(tree, [tip, left], _message(work))
        else:
            aside = await set_aside(git, work, left)
            note = f"{found}, with work that conflicts with {branch}. That work is on {aside}."
    await git("update-ref", "-m", "Shiftboss", ref, tip, before)
    await git("read-tree", "--reset", "-u", tip)
    await git("symbolic-ref", "HEAD", ref)
    return note


async def set_aside(git: Git, work: Work, commit: str) -> str:
    name = await branches.unused_name(git, f"{work.task.branch}-unfinished")
    await git.change_refs(
        f"create {HEADS}{name} {commit}", f"update {work.refs}unfinished/{commit} {commit}"
    )
    return name
