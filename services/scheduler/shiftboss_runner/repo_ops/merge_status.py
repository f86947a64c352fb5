"""Finds out whether a task's work has been merged: here, by hand, or as a pull request."""

import contextlib
from collections.abc import Sequence

from shiftboss.internal.runner.v1.pulls_pb2 import Pull
from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repo_ops import landings, origin
from shiftboss_runner.repo_ops.landings import Landing
from shiftboss_runner.repo_ops.pulls import Pulls, as_recorded
from shiftboss_runner.repos.history import branch_status, scans, squashes
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work, base_tips

MOST_PATHS = 100


async def survey(repos: Repos, work: Work, found: BranchStatus, pulls: Pulls) -> None:
    """Fill in the branch status `found`. It keeps git's results even if the forge then fails."""
    found.CopyFrom(await local(repos, work))
    if work.task.pull_request.url:
        git = repos.git(work)
        await apply_pull_request(git, found, await pulls.view(work.task.pull_request.url), work)


async def local(repos: Repos, work: Work) -> BranchStatus:
    """Return the branch status, from git and the last known state of the pull request."""
    branch, git, known = await repos.branch_status(work), repos.git(work), work.task.changes
    recorded = await landings.read(git, work)
    found = await with_former_work(git, work, branch, recorded)
    if found.changes.file_count:
        await _judge(git, work, found.changes, recorded)
    if found is not branch and found.changes.merge_commit:
        is_news = found.changes.head_commit == known.head_commit and not known.merge_commit
        return found if is_news else branch
    if found is not branch:
        await scans.fill_in(git, work, found.changes)
    return found


async def with_former_work(
    git: Git, work: Work, branch: BranchStatus, recorded: Sequence[Landing] = ()
) -> BranchStatus:
    """Return the status of the task's earlier work, if its branch began anew and has no other.

    A merged task's branch begins again at the base, which may lose the merge afterwards.
    """
    known = work.task.changes
    if branch.changes.start_commit != branch.changes.head_commit:
        return branch
    if await had_other_work(git, work):
        start, head = known.start_commit, known.head_commit
    elif recorded:
        start, head = recorded[0].start, recorded[0].head
    else:
        return branch
    found = BranchStatus(
        base=branch.base,
        branch=branch.branch,
        worktree=branch.worktree,
        notes=branch.notes,
        changes=Changes(start_commit=start, head_commit=head),
    )
    await branch_status.count(git, found, start, head)
    return found


async def had_other_work(git: Git, work: Work) -> bool:
    """Return whether the changes that the scheduler knows were merged once, and are still here."""
    known = work.task.changes
    if not (known.file_count and await git.commit_of(known.head_commit)):
        return False
    was_merged = known.merge_commit or known.revert_commit
    return bool(was_merged or await git.commit_of(f"{work.refs}kept/{known.head_commit}"))


async def _judge(git: Git, work: Work, changes: Changes, recorded: Sequence[Landing]) -> None:
    """Fill in whether the changes are merged or reverted, and where they conflict with the base."""
    task, head, tips = work.task, changes.head_commit, await base_tips(git, work.task.base)
    known = task.changes.merge_commit if head == task.changes.head_commit else ""
    on_forge = task.pull_request.state == work_pb2.PULL_REQUEST_STATE_MERGED
    of_this_work = [landing for landing in recorded if landing.head == head]
    last = await landings.latest_in(git, of_this_work, tips[0]) if tips else None
    if last and last.revert:
        changes.revert_commit = last.after
    elif last:
        changes.merge_commit = last.after
    elif known and (on_forge or any([await git.contains(tip, known) for tip in tips])):
        changes.merge_commit = known
    else:
        merged = await _merged_by_hand(git, work, changes.start_commit, head, tips)
        # Git takes reverted commits for merged, so then only the files can tell.
        if merged and any(landing.revert for landing in recorded):
            tree, conflicts = await git.applied(changes.start_commit, head, merged)
            merged = "" if conflicts or tree != await git.tree_of(merged) else merged
        changes.merge_commit = merged
        is_open = task.pull_request.state == work_pb2.PULL_REQUEST_STATE_OPEN
        # A pull request that has merged its target is ahead of a base that nobody has pulled.
        is_ahead = is_open and tips and await git.contains(changes.start_commit, tips[0])
        if tips and not (changes.merge_commit or is_ahead):
            await _judge_conflicts(git, work, changes, tips[0])


async def _judge_conflicts(git: Git, work: Work, changes: Changes, tip: str) -> None:
    if paths := (await _conflicts(git, work, changes, tip))[:MOST_PATHS]:
        # Work that was squashed in by hand conflicts with the base's later changes to it.
        start, head = changes.start_commit, changes.head_commit
        changes.merge_commit = await squashes.commit_with(git, start, head, tip, paths)
        changes.conflicting_paths[:] = () if changes.merge_commit else map(encodable, paths)


async def _conflicts(git: Git, work: Work, changes: Changes, tip: str) -> list[str]:
    try:
        _, paths = await git.applied(changes.start_commit, changes.head_commit, tip)
        if paths and any(not before.changes.merge_commit for before in work.predecessors):
            # It may change what a predecessor adds, which is no conflict, since that lands first.
            _, with_them = await git.merged_tree(tip, changes.head_commit)
            return [path for path in paths if path in with_them]
    except FailedPrecondition:  # An old git, or no history in common.
        return []
    return paths


async def apply_pull_request(git: Git, found: BranchStatus, pull: Pull, work: Work) -> None:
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
        if pushed == head and not found.changes.revert_commit:
            found.changes.ClearField("conflicting_paths")
            found.changes.merge_commit = pull.merge_commit or head
    found.pull_request.CopyFrom(as_recorded(pull, pushed))


async def _merged_by_hand(git: Git, work: Work, start: str, head: str, tips: Sequence[str]) -> str:
    """Return the commit that brought the work into the base, or ""."""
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
            # The base may have the first of its commits only in history, as after a `git revert`.
            if await git.applied(start, head, tip) != unchanged:
                continue
            # The branch may still remove something from work that was squashed in earlier.
            seen = await squashes.with_squashed_parents(git, work, tip, head)
            if seen == tip or await git.merged_tree(seen, head) == unchanged:
                fork = (await git("merge-base", tip, head)).text
                # A branch with no net change, such as one that undoes its predecessor, is not
                # merged.
                return tip if await git.tree_of(fork) != await git.tree_of(head) else ""
    return ""
