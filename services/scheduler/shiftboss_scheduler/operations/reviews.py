"""Reviews and pull requests, each a repository operation sent to a runner."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpKind, RepoOpResult
from shiftboss.scheduler.v1.review_pb2 import ListReviewsRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.clock import sleep
from shiftboss_common.contracts.task_states import ENDED, awaits_review, in_merge_queue
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, ShiftbossError
from shiftboss_common.loops import shielded
from shiftboss_scheduler.change import following, pushes, work
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import is_attended
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import send_now
from shiftboss_scheduler.store import reviews, runs, tasks

_MAX_INCLUDED_PATHS = 100
_MAX_PATH_CHARACTERS = 4096
_MAX_PROBLEMS = 20
_SURVEYS_AT_ONCE = 4
_SURVEY_EVERY_SECONDS = 5 * 60
_REFRESH_SECONDS = 20


class Reviews:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def include_files(self, id: str, paths: Sequence[str]) -> Task:
        if not 0 < len(paths) <= _MAX_INCLUDED_PATHS:
            raise InvalidArgument(
                f"Name 1 to {_MAX_INCLUDED_PATHS} paths to include; a folder stands for its files."
            )
        if any(not 0 < len(path) <= _MAX_PATH_CHARACTERS or "\0" in path for path in paths):
            raise InvalidArgument(
                f"A path to include needs 1 to {_MAX_PATH_CHARACTERS:,} characters, and no NUL."
            )
        op = await self._op(id, repo_ops_pb2.REPO_OP_KIND_INCLUDE)
        if in_merge_queue(op.task):
            raise FailedPrecondition(
                f"Task {id} is in the merge queue; first run `shiftboss merges --cancel {id}`.",
                reason="IN_MERGE_QUEUE",
            )
        op.paths[:] = paths
        await self._carry_out(op)
        return await self._describe(id)

    async def open_pull_request(self, id: str, follow: bool | None = None) -> Task:
        op = await self._op(id, repo_ops_pb2.REPO_OP_KIND_PUSH)
        if follow:
            await self._dispatcher.read(lambda tx: following.check_possible(tx, op.task))
        await self._carry_out(op, then=lambda tx: following.after_push(tx, id, follow))
        return await self._describe(id)

    async def restore_worktree(self, task: Task) -> Task:
        """Restore an unarchived task's worktree. If that fails, the task's next run restores it."""
        if task.HasField("changes") and not task.worktree and task.state in ENDED:
            with contextlib.suppress(ShiftbossError):
                await self._carry_out(await self._op(task.id, repo_ops_pb2.REPO_OP_KIND_RESTORE))
        return await self._describe(task.id)

    async def refresh(self) -> list[str]:
        problems: list[str] = []
        try:
            async with asyncio.timeout(_REFRESH_SECONDS):
                await self._survey(await self._awaiting(), problems)
        except TimeoutError:
            problems.insert(0, f"Not all tasks could be looked at in {_REFRESH_SECONDS} s.")
        return list(dict.fromkeys(problems))[:_MAX_PROBLEMS]

    async def look_again(self, ids: Sequence[str]) -> None:
        """Refresh the branch status of these tasks, as far as their runner can be reached."""
        await self._survey(list(ids), [])

    async def keep_fresh(self) -> None:
        while True:
            await sleep(self._dispatcher.clock, _SURVEY_EVERY_SECONDS)
            await self._survey(await self._awaiting(), [])

    async def survey_worktrees(self, folders: Sequence[Path]) -> None:
        """Have the runner reconcile restored worktrees now, before a person works in one."""

        def op_for(tx: Transaction, id: int) -> RepoOp | None:
            task = tasks.get(tx.db, id)
            wanted = task.worktree and not runs.of_task(tx.db, task.id)
            return work.repo_op(tx, task, repo_ops_pb2.REPO_OP_KIND_SURVEY) if wanted else None

        ids = await self._dispatcher.read(
            lambda tx: {id for folder in folders for id in tasks.mentioning(tx.db, str(folder))}
        )
        for id in sorted(ids):
            with contextlib.suppress(ShiftbossError):
                # On failure, the task's next run or repository operation reconciles the worktree.
                if op := await self._dispatcher.read(partial(op_for, id=id)):
                    await self._carry_out(op)

    async def _awaiting(self) -> list[str]:
        ids = await self._dispatcher.read(lambda tx: reviews.awaiting(tx.db, ListReviewsRequest()))
        return [str(id) for id in ids]

    async def _survey(self, ids: list[str], problems: list[str]) -> None:
        left = iter(ids)

        async def take_turns() -> None:
            for id in left:
                try:
                    if op := await self._dispatcher.read(partial(_survey_of, id=id)):
                        await self._carry_out(op)
                except ShiftbossError as error:
                    problems.append(str(error))

        await asyncio.gather(*(take_turns() for _ in range(_SURVEYS_AT_ONCE)))

    async def _op(self, id: str, kind: RepoOpKind.ValueType) -> RepoOp:
        return await self._dispatcher.read(
            lambda tx: work.checked_op(tx, tasks.get(tx.db, id), kind)
        )

    async def _carry_out(
        self, op: RepoOp, then: Callable[[Transaction], None] | None = None
    ) -> None:
        """`then` runs in the commit that records a success."""

        def record(tx: Transaction, result: RepoOpResult) -> None:
            if op.kind == repo_ops_pb2.REPO_OP_KIND_PUSH and not result.problem:
                pushes.record_success(tx, op, result)
            else:
                work.record_result(tx, op, result)
            if then and not result.problem:
                then(tx)

        async def send_and_record() -> RepoOpResult:
            result = await send_now(self._dispatcher, op)
            await self._dispatcher.change(partial(record, result=result))
            return result

        # The runner does the operation even if the caller disconnects, so it must still be
        # recorded.
        _checked(await shielded(send_and_record()))

    async def _describe(self, id: str) -> Task:
        return await self._dispatcher.read(lambda tx: described(tx, id))


def _survey_of(tx: Transaction, id: str) -> RepoOp | None:
    task = tasks.get(tx.db, id)
    wanted = awaits_review(task) and not (is_attended(task, tx.now) or work.is_stranded(tx, task))
    return work.repo_op(tx, task, repo_ops_pb2.REPO_OP_KIND_SURVEY) if wanted else None


def _checked(result: RepoOpResult) -> RepoOpResult:
    if result.problem:
        raise FailedPrecondition(result.problem, reason=result.problem_reason or "GIT_FAILED")
    return result
