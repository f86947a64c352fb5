"""Puts a task in a merge queue, and takes it out. `merges/` moves the queue on."""

from collections.abc import Iterable

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_PLAN_MERGES
from shiftboss.scheduler.v1 import merge_pb2
from shiftboss.scheduler.v1.merge_pb2 import CommitRange, Merge, MergeOptions
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import repo_queue
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import merges


def join(tx: Transaction, task: Task, options: MergeOptions, after: Iterable[str] = ()) -> None:
    """Give a task a new entry for its present changes. The caller saves the task."""
    entry = Merge(
        state=merge_pb2.MERGE_STATE_QUEUED,
        options=options,
        work=work_of(task),
        known_flags=task.changes.scan.flags,
        after=after,
        create_time=to_timestamp(tx.now),
    )
    task.merge.CopyFrom(entry)
    append(tx, task)


def join_automatically(tx: Transaction, task: Task) -> None:
    """Queue a task with `auto_merge` that has succeeded. The caller saves the task."""
    is_busy = task.merge.state in (merge_pb2.MERGE_STATE_SENT_BACK, merge_pb2.MERGE_STATE_LANDING)
    if not (is_busy or mend_needs_review(task)):
        join(tx, task, MergeOptions(send_back=True))
        task.merge.automatic = task.merge.only_ready = True


def mend_needs_review(task: Task) -> bool:
    """Return whether the queue has refused the task's present work as a doubtful mend."""
    is_same_work = task.merge.work.head_commit == task.changes.head_commit
    return is_same_work and task.merge.refusal_code == "RESOLUTION_NEEDS_REVIEW"


def leave(tx: Transaction, task: Task, refusal: str = "", reason: str = "") -> None:
    """End a task's entry, as refused if there is a refusal. The caller saves the task."""
    entry = task.merge
    entry.state = merge_pb2.MERGE_STATE_REFUSED if refusal else merge_pb2.MERGE_STATE_LANDED
    entry.refusal_code, entry.reason = refusal, reason
    entry.end_time.CopyFrom(to_timestamp(tx.now))
    append(tx, task)
    wake(tx, task.project)


def append(tx: Transaction, task: Task) -> None:
    """Put a task's entry last in the queue of its base, or last among those that have ended."""
    queue = merges.open_queue(tx.db, task.project, task.base)
    merges.append(tx.db, task.id, queue, ended=task.merge.HasField("end_time"))
    repo_queue.add(tx, REPO_OP_KIND_PLAN_MERGES, queue)


def work_of(task: Task) -> CommitRange:
    return CommitRange(start_commit=task.changes.start_commit, head_commit=task.changes.head_commit)


def check_not_landing(task: Task) -> None:
    if task.merge.state == merge_pb2.MERGE_STATE_LANDING:
        raise FailedPrecondition(
            f"Task {task.id} is landing on {task.base}, which cannot be stopped; wait until"
            " `shiftboss merges` no longer lists it as landing.",
            reason="TASK_LANDING",
        )


def wake(tx: Transaction, project: str = "") -> None:
    """Have the queues of a project, or of all, look at their entries again."""
    for queue in merges.queues_in_use(tx.db, project):
        repo_queue.add(tx, REPO_OP_KIND_PLAN_MERGES, queue)
