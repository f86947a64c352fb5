"""Stops a task's preview: on request, and once its worktree is needed for something else."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_STOP_SERVER
from shiftboss.scheduler.v1.preview_pb2 import PREVIEW_STATE_STOPPING
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.previews import WANTED
from shiftboss_common.contracts.task_states import ENDED, is_archived, is_merged
from shiftboss_scheduler.change import repo_queue
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import is_attended


def stop(tx: Transaction, task: Task, reason: str) -> None:
    """The caller saves the task."""
    preview = task.preview
    preview.state, preview.reason = PREVIEW_STATE_STOPPING, reason
    preview.url, preview.port = "", 0
    repo_queue.add(tx, REPO_OP_KIND_STOP_SERVER, task.id)


def stop_if_in_the_way(tx: Transaction, task: Task) -> None:
    if task.preview.state not in WANTED:
        return
    if task.state not in ENDED:
        stop(tx, task, "The task was queued again.")
    elif task.rewind.pending:
        stop(tx, task, "The task was rewound.")
    elif is_merged(task):
        stop(tx, task, "The task was merged.")
    elif is_archived(task):
        stop(tx, task, "The task was archived.")
    elif is_attended(task, tx.now):
        stop(tx, task, "A person took the task over.")
