"""Changes the state of a merge queue's entries, and finds the ones that can take their turn."""

from shiftboss.scheduler.v1 import merge_pb2, task_pb2
from shiftboss.scheduler.v1.flag_pb2 import Flag
from shiftboss.scheduler.v1.merge_pb2 import MergeState
from shiftboss.scheduler.v1.scheduler_pb2 import (
    TASK_EVENT_KIND_MERGE_REFUSED,
    TASK_EVENT_KIND_UPDATED,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.flags import summarised
from shiftboss_common.contracts.task_states import ENDED, in_merge_queue, is_merged
from shiftboss_scheduler.change import merge_entries, saving, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.flags import added_to
from shiftboss_scheduler.decide.merge_batches import MAX_BATCH
from shiftboss_scheduler.merges.predecessors import Ancestry, why_left_out
from shiftboss_scheduler.merges.triage import IN_PROGRESS, Triage
from shiftboss_scheduler.store import merges, tasks
from shiftboss_scheduler.store.merges import MergeQueue

_MAX_OPERATION_BYTES = 2 << 20  # Half of the largest gRPC message.


def of_queue(tx: Transaction, queue_id: int) -> list[Task]:
    return [tasks.get(tx.db, id) for id in merges.entries(tx.db, queue_id)]


def move_to(
    tx: Transaction, task: Task, state: MergeState.ValueType, reason: str = "", check_task: str = ""
) -> None:
    entry = task.merge
    wanted = state, reason, check_task or entry.check_task
    if (entry.state, entry.reason, entry.check_task) != wanted:
        entry.state, entry.reason, entry.check_task = wanted
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


def mark_landed(tx: Transaction, task: Task) -> None:
    merge_entries.leave(tx, task)
    saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


def refuse(tx: Transaction, task: Task, refusal: str, reason: str) -> None:
    entry, review = task.merge, task.agent_review
    was_resolved = entry.reviewed_work.head_commit and not entry.mends_check
    if refusal == "RESOLUTION_NEEDS_REVIEW" and was_resolved and review.commit:
        review.commit = entry.reviewed_work.head_commit  # The verdict does not cover that.
    merge_entries.leave(tx, task, refusal or "GIT_FAILED", reason)
    kind = (
        TASK_EVENT_KIND_UPDATED if refusal == "MERGE_CANCELLED" else TASK_EVENT_KIND_MERGE_REFUSED
    )
    saving.record(tx, task, kind, reason)


def refuse_all_restored(tx: Transaction) -> None:
    """Empty the queues of a backup, whose entries may have been cancelled or reverted since."""
    for id in merges.queues_in_use(tx.db):
        queue = merges.get_queue(tx.db, id)
        queue.landing_tree = ""
        merges.save_queue(tx.db, queue)
        for task in of_queue(tx, id):
            task.auto_merge = False
            reason = f"Task {task.id} left the merge queue when a backup was restored; ask again."
            refuse(tx, task, "MERGE_CANCELLED", reason)


def reconcile(tx: Transaction, queue: MergeQueue) -> list[Task]:
    """Bring the entries up to date with their tasks. Return those that can be planned, in order."""
    ready, room = dict[str, Task](), _MAX_OPERATION_BYTES
    branches = {
        task.branch: task.id
        for other in merges.queues_in_use(tx.db, queue.project)
        if other != queue.id
        for task in of_queue(tx, other)
        if not task.merge.revert
    }
    for task in of_queue(tx, queue.id):
        if not _follow_task(tx, task, queue):
            continue
        wait = _wait_until_ready(tx, task) if task.merge.only_ready else ""
        if not wait and in_merge_queue(task):
            wait = _wait_for_predecessors(tx, task, ready)
        if not wait and (owner := branches.get(task.base)):
            # Landing on that branch now would change work that is already in the queue.
            wait = f"It waits for task {owner}, whose branch is its base."
        if not wait and work.is_stranded(tx, task):
            wait = f"It waits for {task.unsent_machine} to send its latest work."
        if not in_merge_queue(task):
            continue
        if wait or len(ready) == MAX_BATCH or room < 0:
            move_to(tx, task, merge_pb2.MERGE_STATE_QUEUED, wait)
        else:
            ready[task.id] = task
            room -= _size_in_operation(tx, task)
    return list(ready.values())


def _size_in_operation(tx: Transaction, task: Task) -> int:
    if task.env_names or task.has_secrets:
        task = tasks.with_inputs(tx.db, task)
    return task.ByteSize() - len(task.prompt.encode())


def _follow_task(tx: Transaction, task: Task, queue: MergeQueue) -> bool:
    """React to what has happened to an entry's task. Return whether the entry can go on here."""
    entry, id = task.merge, task.id
    was_sent_back = entry.state == merge_pb2.MERGE_STATE_SENT_BACK
    if entry.revert:
        return True
    if is_merged(task) and not was_sent_back:  # By hand, or as a pull request.
        mark_landed(tx, task)
    elif task.state not in ENDED:
        if not was_sent_back:
            reason = f"Task {id} runs again, so it was not merged; merge it once it has ended."
            refuse(tx, task, "WORK_CHANGED", reason)
    elif was_sent_back and task.state != task_pb2.TASK_STATE_SUCCEEDED:
        reason = f"Task {id} was sent back, and was not mended. {task.end_reason}"
        refuse(tx, task, "AGENT_FAILED", reason)
    elif was_sent_back and not task.changes.file_count:
        reason = f"Task {id} was sent back, and has no changes left; read its last message."
        refuse(tx, task, "RESOLUTION_NEEDS_REVIEW", reason)
    elif was_sent_back and not task.changes.HasField("scan"):
        reason = f"Task {id} was sent back, and its new work could not be scanned for flags."
        refuse(tx, task, "NOT_READY", f"{reason} Read it with `shiftboss diff {id}`.")
    elif was_sent_back and (new := _new_flags(task)):
        reason = f"Task {id} was sent back, and its new work is flagged: {summarised(new)}."
        refuse(tx, task, "NOT_READY", f"{reason} Read it with `shiftboss review {id}`.")
    else:
        if was_sent_back:
            entry.work.CopyFrom(merge_entries.work_of(task))
            entry.ClearField("check_output")
            move_to(tx, task, merge_pb2.MERGE_STATE_QUEUED)
        if task.base == queue.base:
            return True
        # Its base was the branch of a task that has landed since.
        merge_entries.append(tx, task)
        move_to(tx, task, merge_pb2.MERGE_STATE_QUEUED)
    return False


def _new_flags(task: Task) -> list[Flag]:
    present = (one for one in task.changes.scan.flags if one.kind not in task.accepted_flags)
    return added_to(task.merge.known_flags, present)


def _wait_until_ready(tx: Transaction, task: Task) -> str:
    """Return why an entry that nobody has read waits, or "". Refuse it if it needs a person."""
    triage = Triage(tx, mends_conflicts=True)  # The queue finds the conflicts by itself.
    status = triage.by_itself(task)
    if status.ready:
        status = triage.among_attempts(task, status)
    if status.group == IN_PROGRESS:
        return f"It {status.hold}."
    if not status.ready:
        refuse(tx, task, "NOT_READY", status.refusal_of(task))
    return ""


def _wait_for_predecessors(tx: Transaction, task: Task, ahead: dict[str, Task]) -> str:
    """Return why an entry waits for a predecessor, or "". Refuse it if one will not land."""
    for other in _needed_by(tx, task):
        if other.id in ahead or is_merged(other):
            continue
        left_out = why_left_out(other, task.base)
        if in_merge_queue(other) and not left_out:
            return f"It waits for task {other.id}, which it builds on."
        if task.merge.automatic and not left_out:
            return f"It builds on task {other.id}, and lands once that is merged."
        cause, way_out = "was not merged", f"`shiftboss merge {task.id}` tries both again"
        if left_out:
            cause, way_out = left_out, f"`shiftboss merge {task.id}` lands it without that"
        reason = f"Task {task.id} builds on task {other.id}, which {cause}; {way_out}."
        refuse(tx, task, "PREDECESSOR_NOT_MERGED", reason)
        break
    return ""


def _needed_by(tx: Transaction, task: Task) -> list[Task]:
    if not task.merge.automatic:
        return [other for id in task.merge.after if (other := tasks.find(tx.db, id))]
    # Nobody has chosen what may be left out, so it needs the nearest ancestors that have changes.
    needed = Ancestry(tx).nearest_with_changes(task)
    task.merge.after[:] = [other.id for other in needed]
    return needed
