"""Finds out whether a task's work has been merged: here, by hand, or as a pull request."""

import contextlib

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import gh, origin
from shiftboss_runner.repos import squashes
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work, base_tips


async def survey(repos: Repos, work: Work, found: BranchStatus) -> None:
    """Fill in the branch status `found`. It keeps git's results even if `gh` then fails."""
    found.CopyFrom(await local(repos, work))
    if work.task.pull_request.url:
        git = repos.git(work)
        await apply_pull_request(git, found, await gh.view(git, work.task.pull_request.url), work)


async def local(repos: Repos, work: Work) -> BranchStatus:
    """Return the branch status, from git and the last known state of the pull request."""
    found, git, task = await repos.branch_status(work), repos.git(work), work.task
    if found.changes.file_count:
        found.changes.merge_commit = await _merge_commit(git, work, found.changes)
        on_forge = task.pull_request.state == work_pb2.PULL_REQUEST_STATE_MERGED
        if on_forge and found.changes.head_commit == task.changes.head_commit:
            found.changes.merge_commit = task.changes.merge_commit or found.changes.merge_commit
    return found


async def apply_pull_request(git: Git, found: BranchStatus, pull: gh.Pull, work: Work) -> None:
    """Update the branch status `found` with the current state of the task's pull request."""
    head, pushed = found.changes.head_commit, work.task.pull_request.pushed_commit
    if pull.state == work_pb2.PULL_REQUEST_STATE_MERGED:
        if not await git.commit_of(pull.merge_commit):
            await origin.try_to_fetch(git, pull.target)  # For the tasks that start from it.
        # What came after the merge was never reviewed, whether it was pushed or not.
        if await git.commit_of(pull.head_commit):
            if await git.contains(pull.head_commit, head):
                pushed = head
            elif await git.contains(head, pull.head_commit):
                pushed = pull.head_commit
        if pushed == head:
            found.changes.merge_commit = pull.merge_commit or head
    found.pull_request.CopyFrom(pull.as_message(pushed))


async def _merge_commit(git: Git, work: Work, changes: Changes) -> str:
    head, tips = changes.head_commit, await base_tips(git, work.task.base)
    for tip in tips:
        if await git.contains(tip, head):
            options = ("--ancestry-path", "--topo-order", "--reverse", "--parents")
            after = await git("rev-list", *options, f"{head}..{tip}")
            child, first_parent, *_ = after.text.partition("\n")[0].split() or [head, head]
            return head if first_parent == head else child
    for tip in tips:  # After a squash or rebase merge, merging the branch again changes nothing.
        with contextlib.suppress(FailedPrecondition):  # An old git, or no history in common.
            unchanged: tuple[str, list[str]] = (await git.tree_of(tip), [])
            if await git.merged_tree(tip, head) != unchanged:
                continue
            # The branch may still remove something from work that was squashed in earlier.
            seen = await squashes.with_squashed_parents(git, work, tip, head)
            if seen == tip or await git.merged_tree(seen, head) == unchanged:
                fork = (await git("merge-base", tip, head)).text
                # A branch with no net change, such as one that undoes its predecessor, is not
                # merged.
                return tip if await git.tree_of(fork) != await git.tree_of(head) else ""
    return ""
