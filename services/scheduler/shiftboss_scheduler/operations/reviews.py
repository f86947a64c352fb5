"""Diffs, merges and pull requests, each a repository operation sent to a runner."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpKind, RepoOpResult
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.review_pb2 import (
    GetDiffRequest,
    ListReviewsRequest,
    ListReviewsResponse,
    Review,
    TaskDiff,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.clock import sleep
from shiftboss_common.contracts.task_states import ENDED, awaits_review, is_merged
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.loops import shielded
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change import archive, lifecycle, pushes, saving, work
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import send_now
from shiftboss_scheduler.store import reviews, runs, tasks, workspaces

_MAX_PAGE_BYTES = 2 << 20
_MAX_PROBLEMS = 20
_SURVEYS_AT_ONCE = 4
_SURVEY_EVERY_SECONDS = 5 * 60
_REFRESH_SECONDS = 20


class Reviews:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def diff(self, request: GetDiffRequest) -> TaskDiff:
        op = await self._op(request.id, repo_ops_pb2.REPO_OP_KIND_DIFF)
        [op.cursor] = requests.read_page_token(request.page_token, [str], request.id) or [""]
        result = _checked(await send_now(self._dispatcher, op))
        more = result.next_cursor and requests.write_page_token([result.next_cursor], request.id)
        changes = result.branch_status.changes if result.HasField("branch_status") else None
        if changes is not None:
            changes.review_state = op.task.changes.review_state
            changes.merge_commit = op.task.changes.merge_commit
        return TaskDiff(patch=result.patch, next_page_token=more, changes=changes)

    async def merge(self, id: str) -> Task:
        op = await self._op(id, repo_ops_pb2.REPO_OP_KIND_MERGE)
        was_merged = is_merged(op.task)
        if op.task.worktree or not was_merged:
            await self._carry_out(op)
            await self._survey(await self._dispatcher.read(partial(_merged_along, id=id)), [])
        return await self._describe(id)

    async def open_pull_request(self, id: str) -> Task:
        await self._carry_out(await self._op(id, repo_ops_pb2.REPO_OP_KIND_PUSH))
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
        return await self._dispatcher.read(lambda tx: _checked_op(tx, id, kind))

    async def _carry_out(self, op: RepoOp) -> None:
        def record(tx: Transaction, result: RepoOpResult) -> None:
            if op.kind == repo_ops_pb2.REPO_OP_KIND_PUSH and not result.problem:
                pushes.record_success(tx, op, result)
            else:
                work.record_result(tx, op, result)

        async def send_and_record() -> RepoOpResult:
            result = await send_now(self._dispatcher, op)
            await self._dispatcher.change(partial(record, result=result))
            return result

        # The runner does the operation even if the caller disconnects, so it must still be
        # recorded.
        _checked(await shielded(send_and_record()))

    async def _describe(self, id: str) -> Task:
        return await self._dispatcher.read(lambda tx: described(tx, id))


def page_of_reviews(tx: Transaction, request: ListReviewsRequest) -> ListReviewsResponse:
    size, scope = requests.page_size(request.page_size), (request.workspace, request.project)
    [past] = requests.read_page_token(request.page_token, [int], scope) or [0]
    if request.workspace:
        # A mistyped name must give an error, not an empty list.
        workspaces.get_workspace(tx.db, request.workspace)
    page, room = ListReviewsResponse(), _MAX_PAGE_BYTES
    for id in (id for id in reviews.awaiting(tx.db, request) if id > past):
        if len(page.reviews) == size or room < 0:
            page.next_page_token = requests.write_page_token([past], scope)
            break
        task, past = tasks.get(tx.db, id), id
        page.reviews.append(Review(task=task, overlaps=reviews.overlaps(tx.db, task)))
        room -= page.reviews[-1].ByteSize()
    return page


def _merged_along(tx: Transaction, id: str) -> list[str]:
    """Return the task's unmerged dependencies, direct or not, whose work its branch contained."""
    found: dict[str, None] = {}
    left = [id]
    while left:
        for before in work.predecessors(tx, tasks.get(tx.db, left.pop())):
            if before.task not in found and not before.changes.merge_commit:
                found[before.task] = None
                left.append(before.task)
    return list(found)


def _survey_of(tx: Transaction, id: str) -> RepoOp | None:
    task = tasks.get(tx.db, id)
    wanted = awaits_review(task) and not (task.HasField("attachment") or _is_stranded(tx, task))
    return work.repo_op(tx, task, repo_ops_pb2.REPO_OP_KIND_SURVEY) if wanted else None


def _checked_op(tx: Transaction, id: str, kind: RepoOpKind.ValueType) -> RepoOp:
    task = tasks.get(tx.db, id)
    if task.checkout == work_pb2.CHECKOUT_IN_PLACE:
        raise FailedPrecondition(
            f"Task {id} works in place, so it has no branch; look at {task.directory} itself.",
            reason="NO_BRANCH",
        )
    if not task.HasField("changes"):
        raise FailedPrecondition(
            f"Task {id} {lifecycle.state_text(task)}, and has no branch, since it has not begun.",
            reason="NO_BRANCH",
        )
    if kind != repo_ops_pb2.REPO_OP_KIND_DIFF:
        archive.check_unattended(tx, task)
        if task.state not in ENDED:
            raise FailedPrecondition(
                f"Task {id} {lifecycle.state_text(task)}; wait for its end, or cancel it.",
                reason="TASK_NOT_FINISHED",
            )
        if _is_stranded(tx, task):
            raise FailedPrecondition(
                f"The latest work of task {id} is still on {task.unsent_machine}; try again once"
                " that machine has sent it.",
                reason="WORK_NOT_RETURNED",
            )
        return work.repo_op(tx, task, kind)
    # The freshest diff is on the machine where the task runs. Others have only the returned work.
    away_from_home = runs.of_task(tx.db, id) or _is_stranded(tx, task)
    home = tx.home_of(task)
    names = (task.machine, home) if away_from_home else (home, task.machine)
    connected = (name for name in names if name in tx.machines and tx.machines[name].connection)
    return work.repo_op(tx, task, kind, next(connected, home))


def _is_stranded(tx: Transaction, task: Task) -> bool:
    return saving.unsent_on(tx, task) not in ("", tx.home_of(task))


def _checked(result: RepoOpResult) -> RepoOpResult:
    if result.problem:
        raise FailedPrecondition(result.problem, reason=result.problem_reason or "GIT_FAILED")
    return result
