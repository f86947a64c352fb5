"""Compares a task's branch with its pull request's branch and target, as the forge has them."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repo_ops import merge_status, origin
from shiftboss_runner.repos.history import branch_status
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.merging import switching
from shiftboss_runner.repos.saving import commit_messages
from shiftboss_runner.repos.work import HEADS, Work


async def compare(
    repos: Repos, work: Work, target: str, result: RepoOpResult, *, has_run: bool
) -> None:
    """Fill in the result. Of what others have pushed, take in only a plain merge of the target."""
    git, task, found = repos.git(work), work.task, result.forge_comparison
    tip = await origin.fetch(git, target, "upstream" if await origin.fork(git) else "origin")
    theirs, pushed = await origin.fetch(git, task.branch), task.pull_request.pushed_commit
    ours, notes = (await repos.branch_status(work)).changes.head_commit, []
    if theirs == ours or (await git.contains(ours, theirs) and await git.contains(theirs, pushed)):
        pushed = theirs
    elif (
        not has_run
        and await _is_update(git, pushed, theirs, tip)
        and await repos.snapshot(work) in ("", await git.tree_of(ours))
        and (joined := await _joined(git, work, ours, theirs))
    ):
        notes = [encodable(f"Someone merged {target} into its pull request, and it took that in.")]
        notes += await _take_in(repos, work, ours, joined, tip)
        ours, pushed = joined, theirs
    else:
        found.has_foreign_commits = True
    _, paths = await git.merged_tree(tip, ours)
    found.target_commit = tip
    found.conflicting_paths[:] = map(encodable, paths[: merge_status.MOST_PATHS])
    status = result.branch_status
    status.CopyFrom(await merge_status.local(repos, work))
    status.notes.extend(notes)
    status.pull_request.pushed_commit, status.pull_request.target_branch = pushed, target


async def _is_update(git: Git, pushed: str, theirs: str, tip: str) -> bool:
    """Return whether `theirs` adds only merges of the target, as git would have made them."""
    if not await git.contains(theirs, pushed):
        return False
    if (await git("rev-list", "--no-merges", "-1", theirs, f"^{pushed}", f"^{tip}")).text:
        return False
    merged = (await git("merge-base", theirs, tip)).text
    tree, conflicts = await git.merged_tree(pushed, merged)
    return not conflicts and tree == await git.tree_of(theirs)


async def _joined(git: Git, work: Work, ours: str, theirs: str) -> str:
    """Return a commit with both the update and any fix that is not pushed, or "" on a conflict."""
    if await git.contains(theirs, ours):
        return theirs
    tree, conflicts = await git.merged_tree(ours, theirs)
    message = commit_messages.compose(work.task, "Merge the pull request's branch")
    return "" if conflicts else await git.commit(tree, [ours, theirs], message)


async def _take_in(repos: Repos, work: Work, ours: str, new: str, tip: str) -> list[str]:
    git = repos.git(work)
    merged = (await git("merge-base", new, tip)).text
    orders = await branch_status.orders_after_merging(git, work, merged, new)
    if not repos.has_worktree(work):
        await git.change_refs(f"update {HEADS}{work.task.branch} {new} {ours}", *orders)
        return []
    work = work.having(worktree=str(repos.worktree_path(work)))
    inside, lock = git.at(work.task.worktree), repos.lock(work.repository)
    return await switching.switch(inside, work, ours, new, orders, lock)
