"""Archiving, in two phases: marking the task, and then its teardown in the background."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_RELEASE, REPO_OP_KIND_TEARDOWN
from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED, in_merge_queue, is_archived, is_merged
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import lifecycle, merge_entries, repo_queue, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import is_attended
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import messages, tasks


def on_request(tx: Transaction, id: str) -> None:
    """Archive a task that a caller named, which gives up what its worktree has outside git."""
    archive(tx, id, "Archived.", requested=True)


def archive(tx: Transaction, id: str, note: str, *, requested: bool = False) -> None:
    task = tasks.get(tx.db, id)
    if task.orchestrator:
        # Archiving an orchestrator would also archive every task that it ever started.
        raise FailedPrecondition(
            f"Task {id} is an orchestrator, which is never archived; end it with"
            f" `shiftboss orchestrator stop --workspace {task.workspace}`.",
            reason="TASK_IS_ORCHESTRATOR",
        )
    if is_archived(task):
        _withdraw_merge(tx, task)
        if requested and (task.HasField("teardown") or task.kept_worktrees):
            _insist(tx, task)
            saving.reconsider(tx, task)
        return
    check_unattended(tx, task)
    _withdraw_merge(tx, task)
    task.ClearField("attachment")
    task.archive_time.CopyFrom(to_timestamp(tx.now))
    task.teardown.SetInParent()
    repo_queue.add(tx, REPO_OP_KIND_TEARDOWN, id)
    if requested:
        _insist(tx, task)
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_ARCHIVED, note)
    if task.state not in ENDED:
        # Cancel now, or the scheduling pass in this same commit could start the task.
        lifecycle.cancel(tx, id)
    if task.attempts.tasks:
        lifecycle.tell_followers(tx, tasks.get(tx.db, id))


def _insist(tx: Transaction, task: Task) -> None:
    """Have each of the task's worktrees looked at again now. The caller saves the task."""
    task.archive_requested = True
    if task.teardown.HasField("retry_time"):
        task.teardown.ClearField("retry_time")
        repo_queue.add(tx, REPO_OP_KIND_TEARDOWN, task.id)
    for machine in task.kept_worktrees.keys() - {tx.home_of(task)}:
        repo_queue.add(tx, REPO_OP_KIND_RELEASE, task.id, machine)
    task.ClearField("kept_worktrees")


def _withdraw_merge(tx: Transaction, task: Task) -> None:
    """Take unmerged work out of the merge queue, since archiving rejects it."""
    if in_merge_queue(task) and not is_merged(task):
        merge_entries.check_not_landing(task)
        reason = f"Task {task.id} was archived, so it was not merged."
        merge_entries.leave(tx, task, "MERGE_CANCELLED", reason)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, reason)


def check_unattended(tx: Transaction, task: Task) -> None:
    if is_attended(task, tx.now):
        raise FailedPrecondition(
            f"A person has taken task {task.id} over; wait until they leave its agent.",
            reason="TASK_ATTACHED",
        )


def clear_away(tx: Transaction, task: Task) -> None:
    """Drop a task's messages and archive its children: the part of a teardown without a runner.

    The caller saves the task.
    """
    for message in messages.queue_of(tx.db, task.id):
        messages.remove(tx.db, message.id)
    task.queued_message_count = 0
    # Archiving a child that is in the merge queue would take it out.
    children = [
        child
        for child in tasks.children_of(tx.db, task.id)
        if not (child.detached or in_merge_queue(child))
    ]
    for child in sorted(children, key=lambda child: is_attended(child, tx.now)):
        archive(tx, child.id, f"Archived with task {task.id}, which spawned it.")


def resume(tx: Transaction, task: Task) -> bool:
    """Unarchive a task, and requeue it if archiving cancelled it. Return whether it changed."""
    lifecycle.check_can_unarchive(task)
    # A command that has started cannot be continued, only run again, which needs `retry`.
    can_go_on = task.agent != SHELL or not task.run_count
    if task.end_reason == lifecycle.ARCHIVED_REASON and can_go_on:
        lifecycle.check_queue_has_room(tx, 1)
        lifecycle.revive(tx, task, "Queued again on request.")
        return True
    archived = is_archived(task)
    lifecycle.unarchive(tx, task)
    return archived
