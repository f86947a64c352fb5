"""A task's diff: all of it, what is new since a commit, or how it differs from another's work."""

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER
from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_DIFF, RepoOp, RepoOpResult
from shiftboss.scheduler.v1.flag_pb2 import FLAG_KIND_SECRET
from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest, TaskDiff
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, PermissionDenied
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change import work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import send_now
from shiftboss_scheduler.merges.predecessors import Ancestry
from shiftboss_scheduler.store import comments, tasks
from shiftboss_scheduler.validate import diff_places


async def diff(dispatcher: Dispatcher, request: GetDiffRequest) -> TaskDiff:
    op = await _op(dispatcher, request)
    result = await _send(dispatcher, op)
    page = TaskDiff(patch=result.patch)
    if result.next_cursor:
        position = [result.next_cursor, op.machine]
        page.next_page_token = requests.write_page_token(position, request.id)
    if result.HasField("split_file"):
        page.split_file.CopyFrom(result.split_file)
    if not op.cursor:
        page.commit, changes, known = result.commit, page.changes, op.task.changes
        changes.CopyFrom(result.branch_status.changes)
        changes.review_state = known.review_state
        changes.merge_commit, changes.revert_commit = known.merge_commit, known.revert_commit
        changes.conflicting_paths[:] = known.conflicting_paths
        changes.unresolved_paths[:] = known.unresolved_paths
        if found := await dispatcher.read(lambda tx: Ancestry(tx).describe(op.task)):
            page.predecessors.CopyFrom(found)
    return page


async def _op(dispatcher: Dispatcher, request: GetDiffRequest) -> RepoOp:
    if position := requests.read_page_token(request.page_token, [str, str], request.id):
        return await dispatcher.read(lambda tx: _later_page(tx, request.id, *position))
    if request.since_commit and request.against_task:
        raise InvalidArgument("Give since_commit or against_task, and not both.")
    if request.against_task:
        op, other = await dispatcher.read(lambda tx: _pair(tx, request))
        found = await _send(dispatcher, other)
        op.since.commit, op.since.start = found.commit, found.branch_status.changes.start_commit
        op.since.trusted = True
        return op
    is_owner = current_caller().role == ROLE_OWNER
    op = await dispatcher.read(lambda tx: _first_page(tx, request.id))
    if request.since_commit:
        diff_places.check_commit(request.since_commit)
        op.since.commit = request.since_commit
        op.since.trusted = is_owner or request.since_commit in op.seen_commits
        has_secret = any(one.kind == FLAG_KIND_SECRET for one in op.task.changes.scan.flags)
        if has_secret and not op.since.trusted:  # It may be only in an earlier commit.
            raise PermissionDenied(
                f"Task {request.id} is flagged for a credential, so only an owner may read its"
                " earlier commits; leave since_commit out."
            )
    return op


def _first_page(tx: Transaction, id: str, machine: str = "") -> RepoOp:
    task = tasks.get(tx.db, id)
    op = work.checked_op(tx, task, REPO_OP_KIND_DIFF)
    if machine not in ("", op.machine):
        op = work.repo_op(tx, task, REPO_OP_KIND_DIFF, machine)
    seen = comments.seen(tx.db, task.id)
    op.seen_commits.extend(filter(None, (seen.commit, seen.previous_commit)))
    return op


def _later_page(tx: Transaction, id: str, cursor: str, machine: str) -> RepoOp:
    work.check_has_branch(task := tasks.get(tx.db, id))
    op = work.repo_op(tx, task, REPO_OP_KIND_DIFF, machine if machine in tx.machines else "")
    op.cursor = cursor or "none"  # Without one, the runner would begin again.
    return op


def _pair(tx: Transaction, request: GetDiffRequest) -> list[RepoOp]:
    """Return the operations for two tasks' work, on a machine that can get both."""
    ops = [_first_page(tx, id) for id in (request.id, request.against_task)]
    task, other = (op.task for op in ops)
    if task.id == other.id:
        raise InvalidArgument(f"Name another task than {task.id} to compare it with.")
    if task.project != other.project:
        raise FailedPrecondition(
            f"Tasks {task.id} and {other.id} are in different repositories; compare two of one.",
            reason="DIFFERENT_PROJECTS",
        )
    machine = tx.machines.get(ops[0].machine)
    # Each pod of a pool has a repository of its own.
    if ops[0].machine != ops[1].machine or (machine and machine.machine.pool):
        ops = [_first_page(tx, op.task.id, tx.home_of(task)) for op in ops]
    for op in ops:
        _check_has_the_work(tx, op)
    ops[1].without_patch = True
    return ops


def _check_has_the_work(tx: Transaction, op: RepoOp) -> None:
    if work.is_stranded(tx, task := op.task) and op.machine != task.unsent_machine:
        raise FailedPrecondition(
            f"The latest work of task {task.id} is still on {task.unsent_machine}; try"
            " again once it has ended and that machine has sent it.",
            reason="WORK_NOT_RETURNED",
        )


async def _send(dispatcher: Dispatcher, op: RepoOp) -> RepoOpResult:
    result = await send_now(dispatcher, op)
    if result.problem:
        raise FailedPrecondition(result.problem, reason=result.problem_reason or "GIT_FAILED")
    return result
