"""Finds the tree to compare a task's work with, so that only what is new in it shows."""

from collections.abc import Iterable

from shiftboss.internal.runner.v1.repo_ops_pb2 import Since
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos.history import branch_status
from shiftboss_runner.repos.work import Work

SEEN = "seen/"


async def tree_before(git: Git, work: Work, since: Since, start: str, commit: str) -> str:
    """Return the earlier work as it would be on `start`, where the work in `commit` begins.

    A file in which the two conflict is taken from `start`, so that all the task's changes to it
    show, and none of the base's.
    """
    earlier = await git.commit_of(since.commit)
    # Any other commit of the repository could show a viewer what no task has changed.
    if not (earlier and (since.trusted or await git.contains(commit, earlier))):
        raise FailedPrecondition(
            f"Commit {since.commit[:12]} is not among the work of task {work.task.id} on this"
            f" machine; read the whole diff with `shiftboss diff {work.task.id}`.",
            reason="COMMIT_NOT_FOUND",
        )
    began = since.start or (await git("merge-base", earlier, start, check=False)).text
    if began in ("", start):
        return await git.tree_of(earlier)
    tree, conflicting = await git.applied(began, earlier, start)
    return await branch_status.with_files_of(git, tree, start, conflicting) if conflicting else tree


async def keep(git: Git, work: Work, head: str, commits: Iterable[str]) -> None:
    """Keep git from pruning those of the commits that the branch lacks, and release all others."""
    prefix = work.refs + SEEN
    found = {await git.commit_of(commit) for commit in set(commits) - {head}} - {""}
    wanted = {prefix + commit: commit for commit in found if not await git.contains(head, commit)}
    had = await git.refs(prefix)
    if wanted != had:
        await git.change_refs(
            *(f"delete {ref}" for ref in had.keys() - wanted.keys()),
            *(f"update {ref} {commit}" for ref, commit in wanted.items()),
        )
