"""Runs repository operations, one at a time for each task, and turns each outcome into a result.

The code of an operation that a machine may never be asked for is imported on demand, to keep an
idle runner small.
"""

from collections import defaultdict
from collections.abc import Callable

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git import gh_tokens
from shiftboss_common.git.pruning import Pruner
from shiftboss_common.logs import log
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.request_ids import log_hint, set_request_id
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import encodable, enum_word
from shiftboss_runner.repo_ops import merge_status, new_work, pushing, remotes, syncing, teardowns
from shiftboss_runner.repo_ops.dev_servers import DevServers
from shiftboss_runner.repo_ops.diffs import Diffs
from shiftboss_runner.repo_ops.merges import steps
from shiftboss_runner.repo_ops.pulls import Pulls
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work
from shiftboss_runner.sync.transfers import Transfer

_BATCHES = (repo_ops_pb2.REPO_OP_KIND_PLAN_MERGES, repo_ops_pb2.REPO_OP_KIND_LAND_MERGES)
_REMOVALS = (repo_ops_pb2.REPO_OP_KIND_TEARDOWN, repo_ops_pb2.REPO_OP_KIND_RELEASE)
_COLLECTIONS = (repo_ops_pb2.REPO_OP_KIND_COLLECT, repo_ops_pb2.REPO_OP_KIND_REMOVE_FOLDERS)
_SERVING = (repo_ops_pb2.REPO_OP_KIND_SERVE, repo_ops_pb2.REPO_OP_KIND_STOP_SERVER)
_READS = (
    *(repo_ops_pb2.REPO_OP_KIND_SURVEY, repo_ops_pb2.REPO_OP_KIND_DIFF),
    *(repo_ops_pb2.REPO_OP_KIND_LIST_REMOTES, repo_ops_pb2.REPO_OP_KIND_GET_GH_TOKEN),
)


class Handler:
    def __init__(
        self,
        repos: Repos,
        server: Link,
        run_of: Callable[[Task], str],
        has_runs: Callable[[Work], bool],
    ) -> None:
        """Create a handler.

        `run_of` returns the id of the active run in a task's worktree, or "". `has_runs` returns
        whether any task has an active run in a mirror.
        """
        self._repos = repos
        self._server = server
        self._run_of = run_of
        self._has_runs = has_runs
        self._pruners = defaultdict[str, Pruner](Pruner)  # By depot key.
        self._diffs = Diffs(repos)
        self.dev_servers = DevServers(repos, run_of)

    async def handle(self, op: RepoOp) -> RepoOpResult:
        result = RepoOpResult(id=op.id)
        set_request_id(op.request_id)
        try:
            if op.kind in _BATCHES:
                result.MergeFrom(await self._merge(op))
            elif op.kind in _SERVING:
                await self.dev_servers.handle(op, result)
            elif op.kind == repo_ops_pb2.REPO_OP_KIND_LIST_REMOTES:
                git = self._repos.git(self._repos.work_of(op.task, op.repository, op.depot))
                result.remotes.CopyFrom(await remotes.read(git))
            elif op.kind == repo_ops_pb2.REPO_OP_KIND_GET_GH_TOKEN:
                result.gh_token = await gh_tokens.token_for(op.gh_host, self._repos.inherited)
            elif op.kind == repo_ops_pb2.REPO_OP_KIND_TAKE_STOCK:
                from shiftboss_runner.repo_ops import collecting

                work = self._repos.work_of(op.task, op.repository, op.depot)
                await collecting.take_stock(self._repos, work, op, result)
            else:
                await self._handle_for_task(result, op)
        except ShiftbossError as error:
            result.problem, result.problem_reason = steps.shortened(str(error)), error.reason
        except OSError as error:
            owner = f"task {op.task.id}" if op.task.id else op.repository
            result.problem = steps.shortened(f"The files of {owner} are out of reach: {error}")
        except Exception:  # The scheduler waits for an answer, and the runs must go on.
            log.exception("a repository operation failed", task=op.task.id)
            result.problem = f"The runner failed; {log_hint('its')}"
        _log_end(op, result)
        return result

    def close(self) -> None:
        self._diffs.close()
        self.dev_servers.close()

    async def _merge(self, op: RepoOp) -> RepoOpResult:
        from shiftboss_runner.repo_ops.merges import landing, planning

        current_masker.set(steps.masker_for(op.entries))
        step = planning.plan if op.kind == repo_ops_pb2.REPO_OP_KIND_PLAN_MERGES else landing.land
        return await step(steps.Batch(self._repos, self._server, op))

    async def _handle_for_task(self, result: RepoOpResult, op: RepoOp) -> None:
        # No await may precede this one, which fixes the order of the task's operations.
        async with self._repos.task_lock(op.task.id):
            if op.kind in (*_REMOVALS, repo_ops_pb2.REPO_OP_KIND_DELETE):
                await self.dev_servers.stop(op.task.id)
            await self.dev_servers.record_output(op.task.id)
            if op.kind == repo_ops_pb2.REPO_OP_KIND_DELETE:
                await self._delete(result, op)
            else:
                async with self._pruners[op.depot.key].writing():
                    await (self._collect if op.kind in _COLLECTIONS else self._fill_in)(result, op)

    async def _collect(self, result: RepoOpResult, op: RepoOp) -> None:
        from shiftboss_runner.repo_ops import collecting

        work = self._repos.work_of(op.task, op.repository, op.depot, op.predecessors, op.allowances)
        if op.kind == repo_ops_pb2.REPO_OP_KIND_REMOVE_FOLDERS:
            await collecting.remove_folders(self._repos, work, op, result)
        else:
            transfer = Transfer(self._repos, self._server, work, self._run_of(op.task))
            await collecting.collect(transfer, op, result)

    async def _delete(self, result: RepoOpResult, op: RepoOp) -> None:
        from shiftboss_runner.repo_ops import deletions

        work = self._repos.work_of(op.task, op.repository, op.depot)
        result.kept.extend(map(encodable, await deletions.delete(self._repos, work)))
        transfer = Transfer(self._repos, self._server, work)
        await deletions.prune_mirror(transfer, self._pruners[op.depot.key], self._has_runs)

    async def _fill_in(self, result: RepoOpResult, op: RepoOp) -> None:
        repos = self._repos
        work = repos.work_of(op.task, op.repository, op.depot, op.predecessors, op.allowances)
        work = await _recover(repos, work, op, result)
        transfer = Transfer(repos, self._server, work, self._run_of(op.task))
        if _fetches_first(op, work):
            work = await syncing.fetch(transfer)
        if op.kind not in _REMOVALS and not work.has_repository:
            raise FailedPrecondition(
                f"{work.repository}, which has the branch of task {work.task.id}, is no git"
                " repository any more; put it back, or archive the task.",
                reason="NO_REPOSITORY",
            )
        pulls = Pulls(repos.git(work), self._server, op.id)
        match op.kind:
            case repo_ops_pb2.REPO_OP_KIND_SURVEY:
                await merge_status.survey(repos, work, result.branch_status, pulls)
                # Merged work is about to be archived, unless a person has gone on with it.
                is_over = result.branch_status.changes.merge_commit and not repos.awaits_release
                if is_over and not transfer.run and await new_work.save_edits(repos, work):
                    await merge_status.survey(repos, work, result.branch_status, pulls)
            case repo_ops_pb2.REPO_OP_KIND_DIFF:
                result.MergeFrom(await self._diffs.page(work, op))
            case repo_ops_pb2.REPO_OP_KIND_PREVIEW_MERGE:
                from shiftboss_runner.repo_ops.merges import previews

                previewed = await previews.preview(repos, work, op.reviewed_commit)
                result.ClearField("branch_status")
                result.MergeFrom(previewed)
            case repo_ops_pb2.REPO_OP_KIND_PUSH:
                pushed = await pushing.push(repos, work, pulls, only_if_open=op.only_if_open)
                result.branch_status.CopyFrom(pushed)
            case repo_ops_pb2.REPO_OP_KIND_COMPARE_WITH_FORGE:
                from shiftboss_runner.repo_ops import forge_comparison

                has_run = bool(transfer.run)
                await forge_comparison.compare(repos, work, op.target, result, has_run=has_run)
            case repo_ops_pb2.REPO_OP_KIND_INCLUDE:
                from shiftboss_runner.repo_ops import inclusions

                result.branch_status.CopyFrom(await inclusions.include(repos, work, op.paths))
            case repo_ops_pb2.REPO_OP_KIND_PREVIEW_REWIND:
                from shiftboss_runner.repo_ops import rewinds

                await rewinds.preview(repos, work, op.rewind, result)
            case repo_ops_pb2.REPO_OP_KIND_REWIND:
                from shiftboss_runner.repo_ops import rewinds

                await rewinds.rewind(transfer, op.rewind, result)
            case repo_ops_pb2.REPO_OP_KIND_TEARDOWN:
                await teardowns.tear_down(repos, work, result, is_base=op.is_base)
            case repo_ops_pb2.REPO_OP_KIND_RESTORE:
                result.branch_status.CopyFrom(await teardowns.restore(repos, work))
            case repo_ops_pb2.REPO_OP_KIND_SEND:
                await syncing.send(transfer)
            case repo_ops_pb2.REPO_OP_KIND_FETCH:
                if (status := await merge_status.local(repos, work)).changes.head_commit:
                    result.branch_status.CopyFrom(status)
            case repo_ops_pb2.REPO_OP_KIND_RELEASE:
                await syncing.send_spawned(transfer, op.spawned_commits)
                await syncing.release(transfer, result)
            case _:
                raise FailedPrecondition("The runner is older than the server; restart it.")


async def _recover(repos: Repos, work: Work, op: RepoOp, result: RepoOpResult) -> Work:
    """Reconcile a restored worktree with its repository, and return the updated work.

    A diff never does. Nor does a status check before the restored home is released, since the old
    home may still be in use.
    """
    only_looks = op.kind == repo_ops_pb2.REPO_OP_KIND_DIFF or (
        op.kind == repo_ops_pb2.REPO_OP_KIND_SURVEY and repos.awaits_release
    )
    if only_looks:
        return work
    recovered = await repos.recover(work)
    if recovered is not work:  # Report the new status even if the operation then fails.
        result.branch_status.CopyFrom(await merge_status.local(repos, recovered))
    return recovered


def _fetches_first(op: RepoOp, work: Work) -> bool:
    if op.cursor or op.kind in (
        repo_ops_pb2.REPO_OP_KIND_SEND,
        repo_ops_pb2.REPO_OP_KIND_RELEASE,
    ):
        return False
    if work.is_mirrored:
        return True
    return work.has_repository and (op.depot.fetch or op.kind == repo_ops_pb2.REPO_OP_KIND_FETCH)


def _log_end(op: RepoOp, result: RepoOpResult) -> None:
    kind = enum_word(repo_ops_pb2.RepoOpKind, op.kind)
    if result.problem:
        log.info(
            "repository operation refused", task=op.task.id, kind=kind, reason=result.problem_reason
        )
    else:
        write = log.debug if op.kind in _READS else log.info
        write("repository operation done", task=op.task.id, kind=kind)
