"""A task's work in git: builds repository operations, and records the branch status reported."""

import re
from datetime import timedelta

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import (
    BranchStatus,
    Depot,
    Predecessor,
    RepoOp,
    RepoOpKind,
    RepoOpResult,
)
from shiftboss.scheduler.v1 import scheduler_pb2, work_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.contracts.sandboxing import allowances_of
from shiftboss_common.contracts.task_secrets import mask_inputs, masker_of
from shiftboss_common.contracts.task_states import (
    ENDED,
    is_archived,
    is_merged,
    is_reverted,
    is_reviewer,
)
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import (
    archive,
    attempts,
    depots,
    lifecycle,
    merge_entries,
    mirror_tasks,
    saving,
    turn_log,
)
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import is_attended
from shiftboss_scheduler.store import reviews, runs, tasks, workspaces

# A person may fix the branches by hand, which causes no event, so the start is retried.
_CONFLICT_RETRY = timedelta(minutes=2)
_PROMPT_START_CHARACTERS = 10_000
_PULL_REQUEST_ENDS = (work_pb2.PULL_REQUEST_STATE_MERGED, work_pb2.PULL_REQUEST_STATE_CLOSED)


def repository_of(tx: Transaction, task: Task) -> str:
    return workspaces.get_project(tx.db, task.project).directory


def allowances_for(tx: Transaction, task: Task) -> SandboxAllowances:
    return allowances_of(workspaces.get_project(tx.db, task.project))


def predecessors(tx: Transaction, task: Task) -> list[Predecessor]:
    if is_reviewer(task):  # The work that it reads reaches its machine as a predecessor's would.
        return [
            Predecessor(task=one.task, changes=Changes(head_commit=one.head_commit))
            for one in task.reviewing.works
        ]
    return [
        Predecessor(task=t.id, branch=t.branch, changes=t.changes, pull_request=t.pull_request)
        for t in Chains(tx).sources(task)
        if t.HasField("changes")
    ]


def repo_op(tx: Transaction, task: Task, kind: RepoOpKind.ValueType, machine: str = "") -> RepoOp:
    """Return a repository operation for `machine`, by default the one that has the repository."""
    machine = machine or tx.home_of(task)
    whole, depot = task_and_depot(tx, task, machine)
    is_over = kind == repo_ops_pb2.REPO_OP_KIND_RELEASE and is_archived(task)
    return RepoOp(
        kind=kind,
        task=whole,
        repository=repository_of(tx, task),
        predecessors=predecessors(tx, task),
        machine=machine,
        depot=depot,
        allowances=allowances_for(tx, task),
        spawned_commits=mirror_tasks.unmerged_commits(tx, task, machine) if is_over else None,
    )


def task_and_depot(tx: Transaction, task: Task, machine: str) -> tuple[Task, Depot | None]:
    """Return a task and its depot, as an operation gives them to a machine."""
    whole = depots.as_given_to(tx, task, machine)
    # A repository operation only quotes the inputs, as in a pull request.
    mask_inputs(whole, masker_of(whole))
    whole.prompt = whole.prompt[:_PROMPT_START_CHARACTERS]
    depot, run = depots.depot_for(tx, task, machine), runs.of_task(tx.db, task.id)
    if depot and run and run.machine == machine:
        depot.fetch = False
    return whole, depot


def check_has_branch(task: Task) -> None:
    id = task.id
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


def checked_op(tx: Transaction, task: Task, kind: RepoOpKind.ValueType) -> RepoOp:
    """Return the operation for a caller's request, or raise if the task's state forbids it."""
    id = task.id
    check_has_branch(task)
    if kind != repo_ops_pb2.REPO_OP_KIND_DIFF:
        archive.check_unattended(tx, task)
        turn_log.check_not_rewinding(task)
        if task.state not in ENDED:
            raise FailedPrecondition(
                f"Task {id} {lifecycle.state_text(task)}; wait for its end, or cancel it.",
                reason="TASK_NOT_FINISHED",
            )
        if is_stranded(tx, task):
            raise FailedPrecondition(
                f"The latest work of task {id} is still on {task.unsent_machine}; try again once"
                " that machine has sent it.",
                reason="WORK_NOT_RETURNED",
            )
        return repo_op(tx, task, kind)
    # The freshest diff is on the machine where the task runs. Others have only the returned work.
    away_from_home = runs.of_task(tx.db, id) or is_stranded(tx, task)
    home = tx.home_of(task)
    names = (task.machine, home) if away_from_home else (home, task.machine)
    connected = (name for name in names if name in tx.machines and tx.machines[name].connection)
    return repo_op(tx, task, kind, next(connected, home))


def is_stranded(tx: Transaction, task: Task) -> bool:
    """Return whether another machine than the task's home has work that it has not sent."""
    return saving.unsent_on(tx, task) not in ("", tx.home_of(task))


def record_run_status(tx: Transaction, task: Task, status: BranchStatus) -> None:
    """Update a task from the branch status in a run's report. The caller saves the task."""
    if not task.checkout:
        task.unsent_machine = task.machine
    task.checkout, task.start_conflict = work_pb2.CHECKOUT_WORKTREE, ""
    if task.pull_request.state in _PULL_REQUEST_ENDS:
        # The old pull request has ended, so what the task does now is new work.
        task.ClearField("pull_request")
    _take(tx, task, status, status.changes)
    task.changes.run_head_commit = status.changes.head_commit
    attempts.share_start(tx, task)


def record_operation_status(tx: Transaction, sent: RepoOp, status: BranchStatus) -> Task:
    """Update a task from the branch status that an operation found, and archive it if merged."""
    task = tasks.get(tx.db, sent.task.id)
    before = Task()
    before.CopyFrom(task)
    if task.run_count != sent.task.run_count:
        # A newer run has started, and will report a newer status.
        _take_pull_request(task, status)
    else:
        # A merged task's branch is deleted or recreated, so keep the changes that were merged.
        keeps = (is_merged(before) or is_reverted(before)) and not status.changes.file_count
        _take(tx, task, status, before.changes if keeps else status.changes)
        # An inclusion reports one, since the files that a person asked for are not late.
        ended = status.changes.run_head_commit or before.changes.run_head_commit
        task.changes.run_head_commit = ended or before.changes.head_commit
        elsewhere = sent.machine != task.machine and not is_archived(task)
        if elsewhere and before.worktree:
            # The worktree is on the machine that the task ran on, not on the one that reported.
            task.worktree = before.worktree
    if task != before:
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, _news(before, task))
    for note in status.notes:
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    if task.changes != before.changes:
        lifecycle.tell_followers(tx, task)
    if task.changes.review_state != before.changes.review_state:
        merge_entries.wake(tx, task.project)
    merged = is_merged(task)
    if merged:
        _hand_down_base(tx, task)
    if merged and not is_merged(before):
        attempts.choose(tx, task)
    looked = sent.kind not in (
        repo_ops_pb2.REPO_OP_KIND_TEARDOWN,
        repo_ops_pb2.REPO_OP_KIND_RESTORE,
    )
    if merged and looked and task.state in ENDED and not is_attended(task, tx.now):
        archive.archive(tx, task.id, "Archived, since it is merged.")
    return tasks.get(tx.db, task.id)


def record_result(tx: Transaction, sent: RepoOp, result: RepoOpResult) -> Task | None:
    """Record any branch status in an operation's result. Return the task, unless it was deleted."""
    task = tasks.find(tx.db, sent.task.id)
    if task and result.HasField("branch_status"):
        return record_operation_status(tx, sent, result.branch_status)
    return task


def wait_out_conflict(tx: Transaction, task: Task, reason: str) -> None:
    note, task.start_conflict = "" if reason == task.start_conflict else reason, reason
    task.run_count -= 1
    task.retry_time.CopyFrom(to_timestamp(tx.now + _CONFLICT_RETRY))
    lifecycle.requeue_or_pause(tx, task, note)


def _hand_down_base(tx: Transaction, merged: Task) -> None:
    """Give the tasks that are based on a merged task's branch that task's own base.

    The branch is about to be deleted. Tasks already merged into it need a base too, in case they
    are queued again.
    """
    # A branch of the user's own is kept, and so remains the base of a task that named it.
    goes = re.match(f"shiftboss[/-]{merged.id}-", merged.branch)
    for task in tasks.based_on(tx.db, merged.project, merged.branch):
        if goes or task.parent_task == merged.id:
            task.base = merged.base
            note = f"Its base is now {merged.base}, into which task {merged.id} was merged."
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)


def _take(tx: Transaction, task: Task, status: BranchStatus, changes: Changes) -> None:
    # Keep the stored base, which may have changed since the runner was sent the task.
    task.base = task.base or status.base
    task.branch, task.worktree = status.branch, status.worktree
    _take_pull_request(task, status)
    task.changes.CopyFrom(changes)
    task.changes.review_state = _review_state(task)
    reviews.save_paths(tx.db, task.id, () if changes.merge_commit else status.paths)


def _take_pull_request(task: Task, status: BranchStatus) -> None:
    if status.HasField("pull_request"):
        task.pull_request.MergeFrom(status.pull_request)


def _review_state(task: Task) -> work_pb2.ReviewState.ValueType:
    if task.changes.merge_commit:
        return work_pb2.REVIEW_STATE_MERGED
    if task.changes.revert_commit:
        return work_pb2.REVIEW_STATE_REVERTED
    pull = task.pull_request
    if pull.state == work_pb2.PULL_REQUEST_STATE_CLOSED:
        return work_pb2.REVIEW_STATE_CLOSED
    # If not, the commits since the push are unreviewed.
    has_all = pull.pushed_commit in ("", task.changes.head_commit)
    if pull.state == work_pb2.PULL_REQUEST_STATE_MERGED and has_all:
        return work_pb2.REVIEW_STATE_MERGED
    changed = task.changes.file_count
    return work_pb2.REVIEW_STATE_UNREVIEWED if changed else work_pb2.REVIEW_STATE_NO_CHANGES


def _news(before: Task, task: Task) -> str:
    state = task.changes.review_state
    if state != before.changes.review_state and state == work_pb2.REVIEW_STATE_MERGED:
        return f"Merged into {task.pull_request.target_branch or task.base}."
    if state != before.changes.review_state and state == work_pb2.REVIEW_STATE_REVERTED:
        return f"Reverted on {task.base}."
    if state != before.changes.review_state and state == work_pb2.REVIEW_STATE_CLOSED:
        return "Its pull request was closed."
    if task.pull_request.pushed_commit != before.pull_request.pushed_commit:
        return f"Pushed to its pull request: {task.pull_request.url}"
    return ""
