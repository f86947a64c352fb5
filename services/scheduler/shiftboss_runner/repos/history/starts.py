"""Finds the commit that a task starts from: its base's tip, or its predecessors' work merged."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.repo_ops_pb2 import Predecessor
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import files_named, listing
from shiftboss_runner.repos.history import squashes
from shiftboss_runner.repos.work import HEADS, Conflict, Work, base_tips


async def base_tip(git: Git, work: Work) -> str:
    if tips := await base_tips(git, work.task.base):
        return tips[0]
    if not await git.refs(HEADS):
        raise FailedPrecondition(
            f"{work.repository} has no commit to start from; commit something, or use --in-place."
        )
    raise FailedPrecondition(
        f"{work.repository} has no branch {work.task.base} to start from; make it, or name another"
        " with --base."
    )


async def of_other_attempts(git: Git, work: Work) -> str:
    """Return the commit that another attempt at the task's prompt has started from, or ""."""
    if not (attempts := work.task.attempts).tasks:
        return ""
    if attempts.start_commit and (known := await git.commit_of(attempts.start_commit)):
        return known
    # The scheduler hears of a start only after its set-up, during which the base may move.
    roots = await git.refs(*(f"{work.having(id=id).refs}root" for id in attempts.tasks))
    return next(iter(roots.values()), "")


async def starting_commit(
    git: Git, work: Work, predecessors: Sequence[Predecessor], *, onto: str = ""
) -> str:
    """Return the commit that the task starts from. Raise Conflict if the merge conflicts.

    A merge commit made here is in no ref, so git's garbage collection removes it if it is unused.
    """
    base = await base_tip(git, work)
    parts = {onto: work.task.branch} if onto else {}
    for predecessor in predecessors:
        for commit in await _commits_of(git, predecessor, base):
            parts[commit] = work.task.base if commit == base else f"task {predecessor.task}"
    start, *others = parts or [base]
    names = [parts.get(start, "")]
    for commit in others:
        start = await _join(git, work, base, start, names, commit, parts[commit])
        names.append(parts[commit])
    return start


async def _commits_of(git: Git, predecessor: Predecessor, base: str) -> list[str]:
    changes = predecessor.changes
    merged = changes.review_state == work_pb2.REVIEW_STATE_MERGED
    tip = "" if merged else await git.commit_of(f"{HEADS}{predecessor.branch}")
    tip = tip or await git.commit_of(changes.head_commit)
    merge = await git.commit_of(changes.merge_commit)
    for commit in filter(None, (merge, tip)):
        if await git.contains(base, commit):
            return [base]
    if not (merge or tip or merged):
        raise FailedPrecondition(
            f"The branch of task {predecessor.task}, {predecessor.branch}, is gone with its"
            " commits; restore it, or queue this task without --after."
        )
    # A pull request that was merged on the forge is not in the local base until that is pulled.
    return [base, merge or tip or base] if merged else [tip]


async def _join(
    git: Git, work: Work, base: str, ours: str, our_names: list[str], theirs: str, their_name: str
) -> str:
    if await git.contains(ours, theirs):
        return ours
    if await git.contains(theirs, ours):
        return theirs
    sides = ours, theirs
    if theirs == base:
        sides = ours, await squashes.with_squashed_parents(git, work, theirs, ours)
    elif not await git.contains(theirs, base) and await git.contains(ours, base):
        sides = await squashes.with_squashed_parents(git, work, ours, theirs), theirs
    tree, conflicts = await git.merged_tree(*sides)
    if conflicts:
        raise Conflict(
            f"The work of {their_name} conflicts with that of {listing(our_names[-10:])} in"
            f" {files_named(conflicts)}; have one of them merge the other's branch.",
            reason="MERGE_CONFLICT",
        )
    if tree == await git.tree_of(ours):
        return ours  # It was squashed in.
    return await git.commit(tree, [ours, theirs], f"Merge the work of {their_name}\n")
