"""Protects what a person does in a task's worktree from the removals that happen by themselves."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos import occupancy
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Work

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


async def why_kept(repos: Repos, work: Work) -> str:
    """Return a clause on why the task's worktree must stay for now, or ""."""
    in_use = await occupancy.why_in_use(repos.worktree_path(work))
    if work.task.archive_requested or not (work.has_repository and repos.has_worktree(work)):
        return in_use
    git = repos.git(work).at(repos.worktree_path(work))
    if await _has_edits(repos, work, git):
        return f"{in_use}{' and ' if in_use else ''}it has changes that are not committed"
    if (await git("rev-list", "-1", "HEAD", "--not", "--glob=refs/*")).text:
        return "it has commits that are on no branch"
    last_run = work.task.end_time if work.task.HasField("end_time") else work.task.start_time
    return in_use or await occupancy.why_wanted(git, last_run.ToMicroseconds() / 1e6)


async def save_edits(repos: Repos, work: Work) -> bool:
    """Commit a person's edits, unless they are still at work there. Return whether it did."""
    if not (work.has_repository and repos.has_worktree(work)):
        return False
    git = repos.git(work).at(repos.worktree_path(work))
    if not await _has_edits(repos, work, git) or await git.current_branch() != work.task.branch:
        return False
    under_way = any([await git.commit_of(name) for name in _UNDER_WAY])
    if under_way or await occupancy.why_in_use(git.directory):
        return False
    await repos.save(work)
    return True


async def status(repos: Repos, work: Work) -> BranchStatus | None:
    """Return the branch status if the branch has unmerged work that the scheduler has not seen."""
    if work.task.archive_requested or not (work.has_repository and repos.has_worktree(work)):
        return None
    if await repos.git(work).commit_of(HEADS + work.task.branch) == work.task.changes.head_commit:
        return None
    found = await merge_status.local(repos, work)
    return found if found.changes.file_count and not found.changes.merge_commit else None


async def _has_edits(repos: Repos, work: Work, git: Git) -> bool:
    return await repos.snapshot(work) not in ("", await git.tree_of("HEAD"))
