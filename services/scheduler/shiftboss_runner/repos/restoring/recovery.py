"""Reconciles a restored worktree with its repository, which is newer than the backup and wins.

If git is still where it was at the backup, the files are the task's uncommitted work, and stay.
Otherwise they are reset to what the repository has, and what only they held goes to a side branch.
The record is removed last, so after a crash every step is repeated.
"""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.host import projects
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.history import branches, folded_facts
from shiftboss_runner.repos.restoring import backed_up, relinking
from shiftboss_runner.repos.restoring.backed_up import Record
from shiftboss_runner.repos.saving import leftovers, staging
from shiftboss_runner.repos.supplied import copies, ignored
from shiftboss_runner.repos.work import HEADS, Facts, Work

_MOST_COMMITS_COMPARED = 1000


def pending(worktree: Path, work: Work) -> Record | None:
    """Return the record of a worktree whose files may be older than its repository."""
    if not (worktree / ".git").is_file():
        return None
    if record := Record.read(worktree):
        return record
    if worktrees.is_ready(worktree, work) and relinking.is_stale_copy(worktree):
        # This is the original worktree, and a restored copy has replaced it.
        return Record(current=False)
    return None


async def reconcile(
    git: Git, work: Work, record: Record, lock: asyncio.Lock, scratch: Path
) -> Work:
    """Return the work with its branch, which may have a new name, and with notes."""
    path = Path(work.task.worktree)
    record.write(path)
    await folded_facts.unfold(git, work)
    async with lock:
        if entry := await worktrees.entry_of(git, work):
            await relinking.attach(git, path, entry)
            work = work.having(branch=work.task.branch or (await Facts.read(git, work)).made)
        else:
            work, record = await _register_again(git, work, record)
    await _list_copies(git, work, record)
    inner = git.at(path)
    notes = _move_broken_submodules(path, await submodules.links(inner))
    if not (worktrees.is_filled(path) and await record.matches(inner)):
        replace(record, current=False).write(path)
        notes += await _reset(inner, work, record, lock, scratch)
    elif notes:
        notes += await submodules.fill(inner, work.repository, lock)
    worktrees.mark_filled(path)
    ignored.mark_restored(path)
    backed_up.file_of(path).unlink()
    return replace(work, notes=[*work.notes, *notes])


async def _register_again(git: Git, work: Work, record: Record) -> tuple[Work, Record]:
    """Register a worktree that git has no entry for.

    The task was archived or deleted after the backup, or its repository was cloned again.
    """
    path, facts = Path(work.task.worktree), await Facts.read(git, work)
    # The task continued without these files, so they are outdated even at the same commit.
    if facts.head:
        record = replace(record, current=False)
        branch = await branches.reclaim(git, work, facts)
    else:
        known = [await git.commit_of(commit) for commit in (record.head, record.start)]
        record = replace(record, head=next(filter(None, known), ""), merging="")
        branch = await branches.revive(git, work, record.head, record.start)
    record.write(path)
    work = work.having(branch=branch)
    await worktrees.register_filled(git, work)
    return work, record


async def _list_copies(git: Git, work: Work, record: Record) -> None:
    """Restore the list of copied files, without which they would be committed.

    The list is lost if git's entry for the worktree was removed.
    """
    path, copied = Path(work.task.worktree), record.copied
    if copied is None:
        possible = await copies.all_of(git, projects.settings(work.repository).copy)
        copied = [name for name in possible if (path / name).exists()]
    copies.add_to_list(path, set(copied) - copies.copied(path))


def _move_broken_submodules(worktree: Path, links: dict[str, str]) -> list[str]:
    """Move aside the submodules whose git folder is gone, and return notes.

    A submodule cloned from its URL had its history in git's entry for the worktree.
    """
    notes = []
    for name in links:
        folder, kept = worktree / name, worktree.with_name(f"{worktree.name}.copies") / name
        if folder.resolve() != folder or kept.resolve() != kept:
            continue
        if (folder / ".git").is_file() and not worktrees.git_folder(folder).exists():
            while os.path.lexists(kept):  # A copy into it could follow a link that is there.
                kept = kept.with_name(f"{kept.name}+")
            kept.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(kept)
            folder.mkdir()
            notes.append(f"The submodule {name} was checked out anew. Its files are in {kept}.")
    return notes


async def _reset(
    git: Git, work: Work, record: Record, lock: asyncio.Lock, scratch: Path
) -> list[str]:
    head = await git.commit_of("HEAD") or (await Facts.read(git, work)).head
    known = [await git.commit_of(commit) for commit in (record.head, record.start)]
    parent = next(filter(None, known), head)
    files, message = replace(git, index=scratch / "index"), _message(work)
    await files("read-tree", parent)
    notes = await staging.commit_submodules(files, git.at(work.repository), work, message)
    # The second round takes the files that were ignored at the backup, and are not any more.
    for _ in range(2):
        await staging.stage(files)
        tree = (await files("write-tree")).text
        if commit := await _unless_known(git, tree, parent, head, message):
            aside = await leftovers.set_aside(git, work, commit)
            notes.append(f"What was uncommitted in the restored worktree is on {aside}.")
        await files("read-tree", "--reset", "-u", head)
        notes += await submodules.fill(files, work.repository, lock)
        parent = head
    (worktrees.git_folder(git.directory) / "index.lock").unlink(missing_ok=True)
    if await git.current_branch() == work.task.branch and not await git.commit_of("HEAD"):
        await git.change_refs(f"create {HEADS}{work.task.branch} {head}")
    await git("reset", "-q", "--hard")
    moved_on = "The repository has changed since the backup, so the worktree was reset to it."
    return list(dict.fromkeys([moved_on, *notes]))


async def _unless_known(git: Git, tree: str, parent: str, head: str, message: str) -> str:
    """Return a commit of the tree, or "" if the repository has all of its work already."""
    limit = f"--max-count={_MOST_COMMITS_COMPARED}"
    history = await git("rev-list", limit, "--no-commit-header", "--format=%T", head)
    if tree in (await git.tree_of(parent), *history.text.split()):
        return ""
    commit = await git.commit(tree, [parent], message)
    related = not (await git("merge-base", head, commit, check=False)).code
    if related and await git.merged_tree(head, commit) == (await git.tree_of(head), []):
        return ""
    return commit


def _message(work: Work) -> str:
    return f"What task {work.task.id} had not committed when it was backed up\n"
