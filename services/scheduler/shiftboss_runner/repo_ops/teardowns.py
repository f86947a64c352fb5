"""Removes an archived task's worktree, and restores it on request."""

import asyncio
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus, RepoOpResult
from shiftboss_common.disks import delete_folder
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.host import projects, worktree_files
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.repo_ops import merge_status, new_work, spent_refs
from shiftboss_runner.repos import occupancy, worktrees
from shiftboss_runner.repos.equipping import hook_guard
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied import copies, ignored
from shiftboss_runner.repos.work import Facts, Work

_HOOK_SECONDS = 600
_QUOTED_CHARACTERS = 1000


async def tear_down(repos: Repos, work: Work, result: RepoOpResult, *, is_base: bool) -> None:
    """Save and remove a task's worktree, unless a person still needs it.

    Every step can be repeated after a crash.
    """
    git, task = repos.git(work), work.task
    if not task.archive_requested:
        await new_work.save_edits(repos, work)
    if found := await new_work.status(repos, work):
        result.branch_status.CopyFrom(found)
        result.has_new_work = True
        return
    if why := await new_work.why_kept(repos, work):
        result.why_kept = why
        return
    await repos.save(work)
    notes: list[str] = []
    if work.has_repository and (why := await clear_worktree(repos, work, notes)):
        result.why_kept = why
    elif work.has_repository and (await Facts.read(git, work)).head:
        found = await merge_status.local(repos, work)
        planned = await spent_refs.plan(git, work, found, is_base=is_base)
        await planned.apply(git)
        found.notes.extend(notes)
        result.branch_status.CopyFrom(found)
        result.removed_branch = found.branch in planned.branches
    elif task.HasField("changes"):
        status = BranchStatus(base=task.base, branch=task.branch, changes=task.changes)
        result.branch_status.CopyFrom(status)


async def clear_worktree(repos: Repos, work: Work, notes: list[str]) -> str:
    """Run the project's teardown in a worktree that has been saved, and remove it.

    `notes` gains where the task's own files outside git went. Return why the worktree stays, if a
    person came in while the teardown ran.
    """
    git, path = repos.git(work), repos.worktree_path(work)
    if repos.has_worktree(work):
        await _check_inner_worktrees(git, path)
        files = await repos.uncommitted(work)  # Before the teardown command adds files of its own.
        if await _run_hook(repos, work) and (why := await occupancy.why_in_use(path)):
            return why
        notes += files.keep()
    await remove_worktree(git, path, repos.lock(work.repository))
    return ""


async def restore(repos: Repos, work: Work) -> BranchStatus:
    is_new = not repos.has_worktree(work)
    work = await repos.ensure(work)
    await copies.copy_in(repos.git(work), work, projects.settings(work.repository).copy)
    if is_new:
        occupancy.mark_left(repos.worktree_path(work))
    return await merge_status.local(repos, work)


async def _check_inner_worktrees(git: Git, path: Path) -> None:
    """Raise if a nested worktree has work that is on no branch.

    Agents create their own worktrees in ignored folders, which Shiftboss does not commit.
    """
    for inner in await worktrees.checkouts(git):
        if path in inner.parents and inner.is_dir():
            unsaved = await git.at(inner)("status", "--porcelain", "--untracked-files=normal")
            adrift = await git.at(inner)("rev-list", "-1", "HEAD", "--not", "--glob=refs/*")
            if unsaved.text or adrift.text:
                raise FailedPrecondition(
                    f"{inner} is a worktree inside the task's, with work that is on no branch;"
                    " commit that to one, or delete the folder."
                )


async def run_teardown_command(repos: Repos, work: Work) -> tuple[int, str]:
    """Run the teardown command, and return its exit status and the end of its output."""
    project = repos.hook_settings(work)
    if project.set_up and ignored.lacks_set_up(repos.worktree_path(work)):
        # The backup skipped the set-up's output. If set-up fails, the teardown may still succeed.
        await repos.run_hook(work, project.set_up, _HOOK_SECONDS, is_set_up=True)
    return await repos.run_hook(work, project.teardown, _HOOK_SECONDS)


async def _run_hook(repos: Repos, work: Work) -> bool:
    """Run the teardown command, and return whether there is one."""
    if not projects.settings(work.repository).teardown:
        return False
    status, output = await run_teardown_command(repos, work)
    occupancy.mark_left(repos.worktree_path(work))
    if status:
        said = f": {output[-_QUOTED_CHARACTERS:]}" if output else "."
        failed = f"The teardown command in .shiftboss.toml {describe_exit(status)}{said}"
        raise FailedPrecondition(failed, reason="TEARDOWN_FAILED")
    # The teardown's changes are not the task's work. Keep them under a ref, in case a person saved
    # a file meanwhile.
    git = repos.git(work)
    head, tree = (await Facts.read(git, work)).head, await repos.snapshot(work)
    if tree and tree != await git.tree_of(head):
        left = await git.commit(tree, [head], "What the worktree held after its teardown\n")
        await git.change_refs(f"update {work.refs}kept/{left} {left}")
    return True


async def remove_worktree(git: Git, path: Path, lock: asyncio.Lock) -> None:
    """Delete a worktree and git's entries for it.

    The folder is renamed first, or a half-deleted worktree would later be committed as deletions.
    """
    await hook_guard.protect(git, lock)
    doomed = path.with_name(f"{path.name}.removed")
    await asyncio.to_thread(delete_folder, doomed)
    if path.is_dir():
        path.rename(doomed)
    async with lock:
        for known in await worktrees.checkouts(git):
            if known.is_relative_to(path):
                await git("worktree", "remove", "--force", "--force", str(known))
    await asyncio.to_thread(delete_folder, doomed)
    await asyncio.to_thread(delete_folder, worktree_files.folder(path))
