"""Pushes a task's branch, and opens its pull request."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import merge_status, origin, pre_push
from shiftboss_runner.repo_ops.descriptions import description, title
from shiftboss_runner.repo_ops.pulls import Pulls, as_recorded, is_open
from shiftboss_runner.repos.history import branches
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Work


async def push(repos: Repos, work: Work, pulls: Pulls, *, only_if_open: bool) -> BranchStatus:
    """Push the branch, and open a pull request if needed.

    Every check that can run before the push does, so that a refusal publishes nothing.
    """
    git, task = repos.git(work), work.task
    await pulls.check_possible()
    await repos.save(work)
    found = await merge_status.local(repos, work)
    pull = await pulls.view(task.pull_request.url) if task.pull_request.url else None
    if pull:
        await merge_status.apply_pull_request(git, found, pull, work)
        if found.changes.merge_commit or (only_if_open and not is_open(pull)):
            return found
    target = ""
    if not (pull and is_open(pull)):
        _check_has_work(task, found)
        # A person or the agent may have opened a pull request, or a crash may have lost its URL.
        # It may even have ended since. But after one that is known to have, a new one is wanted.
        pull = await pulls.find(task.branch, "" if pull else found.changes.head_commit)
        if pull and not is_open(pull):
            await merge_status.apply_pull_request(git, found, pull, work)
            return found
    await branches.ensure(git, work)  # It may have been deleted by hand.
    if not pull:
        # A pull request cannot target a branch of the fork, so a fork's cannot be stacked.
        target = task.base if await origin.fork(git) else await _target(git, work, pulls)
        await _join_merged_past(git, work)
    await pre_push.push(repos, work)
    found = await merge_status.local(repos, work)
    pull = pull or await pulls.create_draft(
        task.branch, target=target, title=title(task), body=description(task)
    )
    found.pull_request.CopyFrom(as_recorded(pull, found.changes.head_commit))
    return found


def _check_has_work(task: Task, found: BranchStatus) -> None:
    if found.changes.merge_commit or (task.changes.merge_commit and not found.changes.file_count):
        why = f"is merged into {task.base} already"
    elif not found.changes.file_count:
        why = "changed nothing"
    else:
        return
    raise FailedPrecondition(
        f"Task {task.id} {why}, so there is nothing for a pull request.", reason="NO_CHANGES"
    )


async def _target(git: Git, work: Work, pulls: Pulls) -> str:
    """Return the target branch: an open predecessor's that contains all the others, or the base."""
    below = {
        before.branch: before.pull_request.pushed_commit
        for before in work.predecessors
        if before.pull_request.state == work_pb2.PULL_REQUEST_STATE_OPEN
        and not before.changes.merge_commit
        and is_open(await pulls.view(before.pull_request.url))
    }
    for branch, tip in below.items():
        if all([await git.contains(tip, other) for other in below.values()]):
            return branch
    if (base := work.task.base) not in await origin.tips(git, base):
        raise FailedPrecondition(
            f"origin has no branch {base} for the pull request to go into; push that first.",
            reason="NO_BASE",
        )
    return base


async def _join_merged_past(git: Git, work: Work) -> None:
    """Make the branch's old tip on origin a parent of the new work, without changing any file.

    A task that continued after a squash merge left that tip behind. With it as a parent, the new
    work can be pushed without force.
    """
    branch = work.task.branch
    if not (past := (await git.refs(f"{work.refs}kept/")).values()):
        return
    theirs, ours = (await origin.tips(git, branch)).get(branch), await git.commit_of(HEADS + branch)
    if theirs and theirs in past and not await git.contains(ours, theirs):
        message = "Go on from the pull request that was merged\n"
        joined = await git.commit(await git.tree_of(ours), [ours, theirs], message)
        await git.change_refs(f"update {HEADS}{branch} {joined} {ours}")
