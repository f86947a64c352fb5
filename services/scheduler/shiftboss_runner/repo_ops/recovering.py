"""Has an errand reconcile a restored worktree with its repository, before it does its own work."""

from shiftboss.internal.runner.v1 import errands_pb2
from shiftboss.internal.runner.v1.errands_pb2 import Errand, ErrandResult
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work


async def recover(repos: Repos, work: Work, errand: Errand, result: ErrandResult) -> Work:
    """Looking at a task changes nothing before the release, since the old home may be at work."""
    only_looks = errand.kind == errands_pb2.ERRAND_KIND_DIFF or (
        errand.kind == errands_pb2.ERRAND_KIND_SURVEY and repos.awaits_release
    )
    if only_looks:
        return work
    recovered = await repos.recover(work)
    if recovered is not work:  # The scheduler must hear of it even if the errand then fails.
        result.standing.CopyFrom(await merge_status.local(repos, recovered))
    return recovered
