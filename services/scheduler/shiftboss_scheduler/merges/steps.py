"""The job that moves a merge queue on.

1. The runner **plans**: it applies the entries to the base's tip, and returns each one's tree.
2. The known results of the check on those trees decide the next move.
3. That move starts a check, refuses or sends back an entry, or has the runner **land** entries.

Every move ends in a new plan, so a restart or a commit of the user's needs no special path.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import MergeEntry, MergeStep, RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import merge_pb2
from shiftboss.scheduler.v1.merge_pb2 import MergeCheck
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import in_merge_queue
from shiftboss_common.errors import ShiftbossError
from shiftboss_scheduler.change import merge_entries, repo_queue, work
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import merge_batches
from shiftboss_scheduler.decide.merge_batches import BaseFails, Blame, Check, Land, Verdict
from shiftboss_scheduler.merges import checks, entries, refusals
from shiftboss_scheduler.store import check_results, merges, reviews, tasks, workspaces
from shiftboss_scheduler.store.merges import MergeQueue
from shiftboss_scheduler.store.repo_jobs import Job


class _Planned(NamedTuple):
    task: Task
    step: MergeStep


def _begin(tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
    attempts = []
    for job in jobs:
        if op := _next_op(tx, merges.get_queue(tx.db, job.subject)):
            attempts.append(Attempt(op, [job]))
        else:
            repo_queue.remove(tx, job)
    return attempts


def _next_op(tx: Transaction, queue: MergeQueue) -> RepoOp | None:
    if queue.landing_tree:
        op = _op(tx, repo_ops_pb2.REPO_OP_KIND_LAND_MERGES, _landing(tx, queue))
        op.checked_tree = queue.landing_tree
        return op
    entries.reconcile(tx, queue)
    if checks.collect(tx, queue):
        return None
    if ready := entries.reconcile(tx, queue):
        return _op(tx, repo_ops_pb2.REPO_OP_KIND_PLAN_MERGES, ready)
    # By the next merge, a person may have mended what made the check fail.
    check_results.forget_failures(tx.db, queue.id)
    return None


def _op(tx: Transaction, kind: repo_ops_pb2.RepoOpKind.ValueType, batch: Sequence[Task]) -> RepoOp:
    op = RepoOp(kind=kind, repository=work.repository_of(tx, batch[0]))
    op.machine = tx.home_of(batch[0])
    op.allowances.CopyFrom(work.allowances_for(tx, batch[0]))
    for task in batch:
        given, depot = work.task_and_depot(tx, task, op.machine)
        given.prompt = ""
        given.ClearField("check_result")
        op.entries.append(MergeEntry(task=given, depot=depot))
    return op


def _landing(tx: Transaction, queue: MergeQueue) -> list[Task]:
    listed = entries.of_queue(tx, queue.id)
    return [task for task in listed if task.merge.state == merge_pb2.MERGE_STATE_LANDING]


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    [job], op = attempt.jobs, attempt.op
    queue = merges.get_queue(tx.db, job.subject)
    if op.kind == repo_ops_pb2.REPO_OP_KIND_LAND_MERGES:
        _record_landing(tx, queue, op, result)
        return  # The job stays, and plans the rest.
    ready = entries.reconcile(tx, queue)
    if list(map(_identity, ready)) != [_identity(entry.task) for entry in op.entries]:
        return  # The queue has changed, so the plan is out of date.
    if result.problem:
        _refuse_all(tx, ready, result.problem, result.problem_reason)
    else:
        _act(tx, queue, [_Planned(*pair) for pair in zip(ready, result.steps, strict=True)], result)
    repo_queue.remove(tx, job)  # Unless the move has asked for it again.


def _identity(task: Task) -> tuple[str, bool, str]:
    return task.id, task.merge.revert, task.merge.work.head_commit


def _act(
    tx: Transaction, queue: MergeQueue, planned: Sequence[_Planned], plan: RepoOpResult
) -> None:
    # Behind a clean entry, a conflict may be with that entry, which has yet to pass its check.
    at_front = list(takewhile(lambda one: not one.step.tree, planned))
    conflicting = [one for one in at_front if one.step.conflicting_paths]
    if refused := [one for one in planned if one.step.problem]:
        for task, step in refused:
            entries.refuse(tx, task, step.problem_reason, step.problem)
    elif unwanted := [one for one in conflicting if not one.task.merge.options.send_back]:
        for task, step in unwanted:
            refusals.conflicts(tx, task, step)
    elif clean := [one for one in planned if one.step.tree]:
        # These land first, or they could undo a resolution by causing a new conflict.
        busy = _check_or_land(tx, queue, clean, plan)
        for task, step in planned:
            if task.id not in busy:
                wait = "It conflicts, and waits for the rest to land." * bool(
                    step.conflicting_paths
                )
                entries.move_to(tx, task, merge_pb2.MERGE_STATE_QUEUED, wait)
    else:
        _send_back_conflicts(tx, queue, conflicting)


def _check_or_land(
    tx: Transaction, queue: MergeQueue, clean: Sequence[_Planned], plan: RepoOpResult
) -> set[str]:
    """Make the next move on the entries that apply cleanly. Return the ids of those it moves."""
    project_check = workspaces.get_project(tx.db, queue.project).check or plan.check
    command = checks.command_for(tx, clean[0].task, project_check)

    def can_share_check(one: _Planned) -> bool:
        same_command = checks.command_for(tx, one.task, project_check) == command
        same_sandbox = checks.needs_sandbox(one.task) == checks.needs_sandbox(clean[0].task)
        return same_command and same_sandbox and one.task.needs == clean[0].task.needs

    batch = list(takewhile(can_share_check, clean))
    verdicts = [
        checks.verdict_on(tx, queue, task, step.tree, command)
        if command and step.tree != plan.base_tree
        else Verdict(passed=True)
        for task, step in batch
    ]
    # A task's own check may need the task's work, so it says nothing about the base.
    base = Verdict(passed=True)
    if command == project_check:
        base = check_results.verdict(tx.db, queue.id, plan.base_tree, command)
    size = merge_batches.batch_size([outcome == "1" for outcome in queue.outcomes])
    moved = [one.task for one in batch]
    match move := merge_batches.next_move(base, verdicts, size):
        case Land(count):
            moved, queue.landing_tree = moved[:count], batch[count - 1].step.tree
            merges.save_queue(tx.db, queue)
            for task in moved:
                entries.move_to(tx, task, merge_pb2.MERGE_STATE_LANDING)
            merge_entries.wake(tx, queue.project)
        case Check(count, waiting):
            moved, checked = moved[:waiting], MergeCheck(commit=plan.base_commit)
            checked.tree = plan.base_tree
            if count:
                step = batch[count - 1].step
                checked.commit, checked.tree = step.commit, step.tree
            try:
                checks.start(tx, queue, move, moved, command, checked)
            except ShiftbossError as error:
                _refuse_all(tx, moved, str(error), error.reason)
        case Blame():
            moved = moved[:1]
            check = check_results.last_check_task(tx.db, queue.id, batch[0].step.tree, command)
            refusals.breaks_check(tx, moved[0], check)
            _note_outcome(tx, queue, "1")
            # The machine may have broken since the base passed, which must not cost every entry.
            check_results.forget_passes_before_failures(tx.db, queue.id, plan.base_tree)
            check_results.forget_failures(tx.db, queue.id)
        case BaseFails(count):
            moved = moved[:count]
            check = check_results.last_check_task(tx.db, queue.id, plan.base_tree, command)
            refusals.base_fails(tx, moved, check)
            check_results.forget_failures(tx.db, queue.id)
    return {task.id for task in moved}


def _send_back_conflicts(
    tx: Transaction, queue: MergeQueue, conflicting: Sequence[_Planned]
) -> None:
    """Send conflicts back in queue order. Tasks that share a file take turns, so each needs one."""
    being_mended = {
        path: task.id
        for task in entries.of_queue(tx, queue.id)
        if task.merge.state == merge_pb2.MERGE_STATE_SENT_BACK
        for path in reviews.paths_of(tx.db, task.id)
    }
    for task, step in conflicting:
        paths = reviews.paths_of(tx.db, task.id) | set(step.conflicting_paths)
        if shared := paths & being_mended.keys():
            task.changes.conflicting_paths[:] = step.conflicting_paths
            other = being_mended[min(shared)]
            wait = f"It conflicts, and waits for task {other}, which changes the same files."
            entries.move_to(tx, task, merge_pb2.MERGE_STATE_QUEUED, wait)
        else:
            refusals.conflicts(tx, task, step)
            being_mended |= dict.fromkeys(paths if in_merge_queue(task) else (), task.id)


def _record_landing(tx: Transaction, queue: MergeQueue, op: RepoOp, result: RepoOpResult) -> None:
    queue.landing_tree = ""
    merges.save_queue(tx.db, queue)
    if result.problem and result.problem_reason != "BASE_MOVED":
        _refuse_all(tx, _landing(tx, queue), result.problem, result.problem_reason)
        return
    steps = result.steps or [MergeStep()] * len(op.entries)
    for entry, step in zip(op.entries, steps, strict=True):
        task = tasks.get(tx.db, entry.task.id)
        if step.HasField("branch_status"):
            entries.mark_landed(tx, task)
            sent = RepoOp(kind=op.kind, machine=op.machine, task=entry.task)
            work.record_operation_status(tx, sent, step.branch_status)
            _note_outcome(tx, queue, "0")
        elif step.problem:
            entries.refuse(tx, task, step.problem_reason, step.problem)
        else:
            entries.move_to(tx, task, merge_pb2.MERGE_STATE_QUEUED)


def _refuse_all(tx: Transaction, batch: Sequence[Task], problem: str, reason: str) -> None:
    for task in batch:
        entries.refuse(tx, task, reason, problem)


def _note_outcome(tx: Transaction, queue: MergeQueue, outcome: str) -> None:
    queue.outcomes = (queue.outcomes + outcome)[-merge_batches.OUTCOMES_KEPT :]
    merges.save_queue(tx.db, queue)


def _report_wait(tx: Transaction, attempt: Attempt) -> None:
    wait = (
        f"It waits for the runner of {attempt.op.machine}, which is not connected; start it there"
        " with `shiftboss up -d`."
    )
    for entry in attempt.op.entries:
        if (task := tasks.find(tx.db, entry.task.id)) and in_merge_queue(task):
            entries.move_to(tx, task, task.merge.state, wait)


HANDLER = Handler(_begin, _finish, report_wait=_report_wait)
