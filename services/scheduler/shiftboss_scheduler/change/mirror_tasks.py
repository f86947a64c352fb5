"""Tasks that were queued from a worktree in a mirror, and so have the mirror as their project.

Nobody reviews a mirror, so their unmerged work is sent to the home machine together with the work
of the task that spawned them.
"""

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import has_unreviewed_changes, is_archived
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks


def unmerged_commits(tx: Transaction, task: Task, machine: str) -> dict[str, str]:
    """Return the head commit of each unmerged descendant on `machine` without a run, by task id."""
    found, generation = {}, tasks.children_of(tx.db, task.id)
    while generation := [
        child
        for child in generation
        if child.project != task.project and tx.home_of(child) == machine
    ]:
        for child in generation:
            if has_unreviewed_changes(child) and not runs.of_task(tx.db, child.id):
                found[child.id] = child.changes.head_commit
        generation = [below for child in generation for below in tasks.children_of(tx.db, child.id)]
    return found


def released_ancestor(tx: Transaction, task: Task) -> Task | None:
    """Return the archived ancestor in whose mirror `task` may have unmerged work, if any."""
    ancestor = task
    while has_unreviewed_changes(task) and ancestor.parent_task:
        ancestor = tasks.get(tx.db, ancestor.parent_task)
        if ancestor.project != task.project:
            was_away = ancestor.HasField("changes") and tx.home_of(ancestor) != tx.home_of(task)
            return ancestor if was_away and is_archived(ancestor) else None
    return None
