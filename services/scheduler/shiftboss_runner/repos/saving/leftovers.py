"""Commits what is left in a worktree to the task's branch, whatever state it was left in."""

import asyncio
import os
import re
from dataclasses import replace
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.history import branches
from shiftboss_runner.repos.merging import half_done
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.saving import commit_messages, history_filter, staging
from shiftboss_runner.repos.work import HEADS, Facts, Work

_LOCK_SECONDS = 2.0
_POLL_SECONDS = 0.05
_LOCKS = ("index.lock", "HEAD.lock", "reftable/tables.list.lock")
_EXEC = re.compile(rb"^\s*(exec|x)\s", re.MULTILINE)


async def is_off_branch(git: Git, work: Work) -> bool:
    """Return whether saving would change the worktree's files."""
    return await git.current_branch() != work.task.branch


async def save(git: Git, work: Work, record: Record, account: str) -> list[str]:
    """Leave the work committed and on its branch, and return what a person should know.

    `record` has the worktree's conflicts, and `account` is what the agent said of its work.
    """
    folder, ref = worktrees.git_folder(git.directory), f"{HEADS}{work.task.branch}"
    original = git.at(work.checkout)
    facts = await Facts.read(git, work)
    # Only the first commit has the task's title for its subject.
    message = commit_messages.for_task(work.task, account, follow_up=facts.head != facts.start)
    notes = await staging.commit_submodules(git, original, work, message)
    if (folder / "rebase-merge").exists() or (folder / "rebase-apply").exists():
        notes.append(await _abort_rebase(git, work, folder, message))
    head = await git.commit_of("HEAD")
    stopped, unapplied = await half_done.commands(git), await half_done.unapplied(git)
    # This is a file even with reftable, since it can name several commits.
    merging = (folder / "MERGE_HEAD").read_text().split() if "merge" in stopped else []
    for path in await staging.stage(git, work):
        await staging.keep_history(git.at(path), original, work.refs)
        notes.append(f"{path} is a git repository of its own; its files were committed as files.")
    left, tree = head, (await git("write-tree")).text
    if not head or merging or tree != await git.tree_of(head):
        parents = list(filter(None, [head, *merging]))
        if not merging and await _may_replace(git, work, record, head):
            # The resolution takes the place of the merge, so that no commit has the markers.
            parents = (await git("rev-parse", f"{head}^@")).text.split()
            subject = f"Merge {work.task.base} into {work.task.branch}"
            said = commit_messages.wrapped(commit_messages.account_of(work.task, account))
            left = await git.commit(
                tree, parents, commit_messages.compose(work.task, subject, said)
            )
            record = replace(record, update=left)
        else:
            left = await git.commit(tree, parents, message)
    if await is_off_branch(git, work):
        notes.append(await _bring_back(git, work, left, message))
    elif left != head:
        await git("update-ref", "-m", "Shiftboss", ref, left, head)
    for command in stopped:
        await git(command, "--quit")
        notes.append(f"A {command} was left half done, and was committed as it stood.")
    if series := half_done.series(git)[0]:  # It stopped between two commits.
        await git(series, "--quit")
    notes += filter(None, [unapplied])
    notes += await history_filter.clean_branch(git, work)
    if record:
        await _carry_forward(git, work, record)
    # Else markers that are added to these files much later would be taken for those conflicts.
    await git("update-index", "--clear-resolve-undo")
    return notes


async def stage_paths(git: Git, paths: list[str]) -> None:
    """Stage those of the paths that are unmerged."""
    unmerged = (await git("diff-files", "--name-only", "--diff-filter=U", "-z")).fields
    names = "".join(f"{path}\0" for path in unmerged if path in paths)
    await git("update-index", "--add", "--remove", "-z", "--stdin", input=os.fsencode(names))


async def go_on(git: Git) -> bool:
    """Continue a series of commits that stopped at a conflict, and return whether it advanced.

    The conflict must be resolved in the files. The agent may not be allowed to run git.
    """
    folder = worktrees.git_folder(git.directory)
    todo = folder / "rebase-merge" / "git-rebase-todo"
    if (folder / "rebase-merge").exists() or (folder / "rebase-apply").exists():
        command = "am" if (folder / "rebase-apply" / "applying").exists() else "rebase"
    elif not (command := half_done.series(git)[0]):
        return False
    stopped = await git("ls-files", "--unmerged", "--resolve-undo")
    # A command in the list would run outside the agent's limits.
    if not stopped.stdout or (todo.exists() and _EXEC.search(todo.read_bytes())):
        return False
    await staging.stage_tracked(git)
    await staging.unstage_what_is_no_work(git)
    (folder / "rebase-merge" / "gpg_sign_opt").unlink(missing_ok=True)
    before = await git.commit_of("HEAD")
    known = await git("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", check=False)
    committer = git.as_shiftboss() if known.code else git
    await committer("-c", "commit.gpgSign=false", command, "--continue", check=False)
    unmerged = await git("ls-files", "--unmerged")
    return bool(unmerged.stdout) or await git.commit_of("HEAD") != before


async def _may_replace(git: Git, work: Work, record: Record, commit: str) -> bool:
    """Return whether the commit is an update with markers, which only the task's branch has."""
    if not (commit and commit == record.update and (await record.left_in(git, commit)).markers):
        return False
    having = await git.refs(f"--contains={commit}", HEADS, "refs/remotes/")
    pushed = commit == work.task.pull_request.pushed_commit
    return list(having) == [HEADS + work.task.branch] and not pushed


async def _carry_forward(git: Git, work: Work, record: Record) -> None:
    """Move the record of conflicts to the branch's new head, and mark the commits with markers."""
    facts, head = await Facts.read(git, work), await git.commit_of("HEAD")
    orders = [await replace(record, head=head).order(git, work)]
    for commit in {record.head, head} - {"", facts.start}:
        if (await record.left_in(git, commit)).markers:
            orders.append(f"update {work.refs}foreign/{commit} {commit}")
    await git.change_refs(*orders)


async def break_stale_locks(worktree: Path) -> None:
    """Wait briefly for git's lock files to go, and then delete them.

    The run's processes are gone, so only a short-lived git, such as an editor's, can hold one.
    """
    locks = [worktrees.git_folder(worktree) / name for name in _LOCKS]
    for _ in range(round(_LOCK_SECONDS / _POLL_SECONDS)):
        if not any(lock.exists() for lock in locks):
            return
        await asyncio.sleep(_POLL_SECONDS)
    for lock in locks:
        lock.unlink(missing_ok=True)


async def _abort_rebase(git: Git, work: Work, folder: Path, message: str) -> str:
    """Save an unfinished rebase on a side branch, abort it, and return a note.

    In mid-rebase the files lack the commits yet to be replayed, so they are not the task's work.
    """
    await staging.stage_tracked(git)  # New files outlast the abort, and are committed after it.
    await staging.unstage_what_is_no_work(git)
    tree = (await git("write-tree")).text
    left = await git.commit(tree, [await git.commit_of("HEAD")], message)
    aside = await set_aside(git, work, left)
    command = "am" if (folder / "rebase-apply" / "applying").exists() else "rebase"
    await git.as_shiftboss()(command, "--abort")
    return (
        f"`git {command}` was left half done, so it was called off. How far it got is on {aside}."
    )


async def _bring_back(git: Git, work: Work, left: str, message: str) -> str:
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
            tip = await git.commit(tree, [tip, left], message)
        else:
            aside = await set_aside(git, work, left)
            note = f"{found}, with work that conflicts with {branch}. That work is on {aside}."
    await git("update-ref", "-m", "Shiftboss", ref, tip, before)
    await git("read-tree", "--reset", "-u", tip)
    await git("symbolic-ref", "HEAD", ref)
    return note


async def set_aside(git: Git, work: Work, commit: str) -> str:
    commit = await history_filter.cleaned(git, work, commit)
    name = await branches.unused_name(git, f"{work.task.branch}-unfinished")
    await git.change_refs(
        f"create {HEADS}{name} {commit}", f"update {work.refs}unfinished/{commit} {commit}"
    )
    return name
