"""Merges a task's branch into its base: builds the commit first, then fast-forwards the base."""

from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import files_named, one_line
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos import squashes, submodules, worktrees
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Conflict, Work, base_tips

_SUBJECT_CHARACTERS = 72


async def merge(repos: Repos, work: Work) -> BranchStatus:
    git, task = repos.git(work), work.task
    await repos.save(work)
    # Lock only the base branch, since updating a checkout can take long.
    async with repos.lock(work.repository / HEADS / task.base):
        found = await merge_status.local(repos, work)
        if found.changes.file_count and not found.changes.merge_commit:
            commit = await _merged(git, work, found.changes.head_commit)
            await _advance(git, work, commit, repos.worktree_path(work))
            found.changes.merge_commit = commit
    return found


async def _merged(git: Git, work: Work, head: str) -> str:
    task = work.task
    if not (tips := await base_tips(git, task.base)):
        raise FailedPrecondition(
            f"{work.repository} has no branch {task.base} any more; make it again, or merge"
            f" {task.branch} by hand.",
            reason="NO_BASE",
        )
    if await git.contains(head, tips[0]):
        return head
    tree, conflicts = await git.merged_tree(
        await squashes.with_squashed_parents(git, work, tips[0], head), head
    )
    if conflicts:
        raise Conflict(
            f"Task {task.id} conflicts with {task.base} in {files_named(conflicts)}, so nothing"
            " was merged.",
            reason="MERGE_CONFLICT",
        )
    subject = one_line(f"Merge task {task.id}: {task.title}", _SUBJECT_CHARACTERS)
    return await git.commit(tree, [tips[0], head], f"{subject}\n\nFrom {task.branch}.\n")


async def _advance(git: Git, work: Work, commit: str, worktree: Path) -> None:
    base = work.task.base
    if paths := [path for path, on in (await worktrees.checkouts(git)).items() if on == base]:
        checkout = git.at(paths[0])
        before = await submodules.links(checkout)
        await _advance_checkout(checkout, work, commit)
        await submodules.follow(checkout, before, [worktree, work.repository])
    else:  # Unlike update-ref, this only goes forward, and refuses a branch that is being rebased.
        await git.fetch(".", f"{commit}:{HEADS}{base}")


async def _advance_checkout(git: Git, work: Work, commit: str) -> None:
    task = work.task
    done = await worktrees.fast_forward(git, task.base, commit)
    if not done.code:
        return
    if files := [line[1:] for line in done.stderr.split("\n") if line.startswith("\t")]:
        raise FailedPrecondition(
            f"Task {task.id} would overwrite what is not committed in {git.directory}:"
            f" {files_named(files)}. Nothing was merged; commit, stash or move that first.",
            reason="UNCOMMITTED_CHANGES",
        )
    raise FailedPrecondition(
        f"Task {task.id} was not merged, since git cannot update {task.base} in {git.directory}:"
        f" {done.error_message}",
        reason="GIT_FAILED",
    )
