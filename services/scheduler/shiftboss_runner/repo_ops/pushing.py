"""Pushes a task's branch, and opens its pull request."""

import re

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import one_line, plain
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.repo_ops import gh, merge_status, origin, pre_push
from shiftboss_runner.repos.history import branches
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Work

_TITLE_CHARACTERS = 200


async def check_possible(git: Git) -> None:
    await origin.check(git)
    gh.program(git)


async def push(repos: Repos, work: Work) -> BranchStatus:
    """Push the branch, and open a pull request if needed.

    Every check that can run before the push does, so that a refusal publishes nothing.
    """
    git, task = repos.git(work), work.task
    await check_possible(git)
    await repos.save(work)
    found = await merge_status.local(repos, work)
    pull = await gh.view(git, task.pull_request.url) if task.pull_request.url else None
    if pull:
        await merge_status.apply_pull_request(git, found, pull, work)
        if found.changes.merge_commit:
            return found
    owner, target = await origin.fork_owner(git), ""
    if not (pull and pull.is_open):
        _check_has_work(task, found)
        # A person or the agent may have opened a pull request, or a crash may have lost its URL.
        pull = await gh.find_open(git, task.branch, from_fork=bool(owner))
    await branches.ensure(git, work)  # It may have been deleted by hand.
    if not pull:
        # A pull request cannot target a branch of the fork, so a fork's cannot be stacked.
        target = task.base if owner else await _target(git, work)
        await _join_merged_past(git, work)
    await pre_push.push(repos, work)
    found = await merge_status.local(repos, work)
    pull = pull or await gh.create_draft(
        git,
        head=f"{owner}:{task.branch}" if owner else task.branch,
        target=target,
        title=one_line(task.title, _TITLE_CHARACTERS) or f"Task {task.id}",
        body=description(task),
    )
    found.pull_request.CopyFrom(pull.as_message(found.changes.head_commit))
    return found


def description(task: Task) -> str:
    """Return the pull request's body. Shell output is omitted: it is not meant for publishing."""
    parts = [] if task.agent == SHELL else [plain(task.last_message).strip()]
    if task.HasField("check_result"):
        parts += [f"Its check {'passed' if task.check_result.passed else 'failed'}:"]
        parts += [_fenced(task.check)]
    parts += [f"Shiftboss task {task.id} was given this:", _fenced(task.prompt)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _fenced(text: str) -> str:
    """Put text in a code block, so that it cannot mention a user or close an issue."""
    text = plain(text).strip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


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


async def _target(git: Git, work: Work) -> str:
    """Return the target branch: an open predecessor's that contains all the others, or the base."""
    below = {
        before.branch: before.pull_request.pushed_commit
        for before in work.predecessors
        if before.pull_request.state == work_pb2.PULL_REQUEST_STATE_OPEN
        and not before.changes.merge_commit
        and (await gh.view(git, before.pull_request.url)).is_open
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
