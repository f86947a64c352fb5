"""Finds the directory in which a task has worked on this machine."""

from pathlib import Path

from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import is_archived, is_merged
from shiftboss_common.errors import FailedPrecondition


def local_machine(client: Client) -> str:
    """Return the name of this machine in the fleet, or "" if it only logs in to the server."""
    return "" if client.remote and not client.membership else load_config(client.home).machine.name


def place_of_work(client: Client, task: Task) -> str:
    """Return the top of the task's worktree or, if it works in place, its directory."""
    id, here = task.id, local_machine(client)
    if task.checkout == work_pb2.CHECKOUT_IN_PLACE:
        machine = task.machine or task.origin_machine
        if machine and machine != here:
            raise FailedPrecondition(f"Task {id} works in place on {machine}; run this there.")
        if not task.directory:
            raise FailedPrecondition(f"Task {id} was given no directory, and has no worktree.")
        return task.directory
    # Unarchiving makes the worktree on the project's own machine, wherever the task ran.
    is_here = here in filter(None, (task.machine, task.origin_machine))
    if is_here and task.worktree and Path(task.worktree).is_dir():
        return task.worktree
    anew = f"`shiftboss archive {id}` and then `shiftboss unarchive {id}`"
    if not task.HasField("changes"):
        why = "it has not begun; wait until it has" if not task.run_count else "it made none"
    elif is_archived(task) and is_merged(task):
        why = f"it is merged; its work is on {task.base}"
    elif is_archived(task):
        why = f"it is archived; `shiftboss unarchive {id}` brings it back"
    elif task.machine != here:
        why = (
            f"it ran on {task.machine}; run this there or, once it has ended, move the worktree"
            f" to {task.origin_machine} with {anew}"
        )
    else:
        why = f"that was deleted; make it again with {anew}"
    raise FailedPrecondition(f"Task {id} has no worktree here, since {why}.")
