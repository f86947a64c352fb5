"""Reconciles a restored worktree with its repository before a repository operation runs."""

from shiftboss.internal.runner.v1 import errands_pb2
from shiftboss.internal.runner.v1.errands_pb2 import Errand, ErrandResult
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work


async def recover(repos: Repos, work: Work, errand: Errand, result: ErrandResult) -> Work:
    """Reconcile the worktree if needed, and return the updated work.

    A diff never does. Nor does a status check before the restored home is released, since the old
    home may still be in use.
    """
    only_looks = errand.kind == errands_pb2.ERRAND_KIND_DIFF or (
        errand.kind == errands_pb2.ERRAND_KIND_SURVEY and repos.awaits_release
    )
    if only_looks:
        return work
    recovered = await repos.recover(work)
    if recovered is not work:  # Report the new status even if the operation then fails.
        result.standing.CopyFrom(await merge_status.local(repos, recovered))
    return recovered
