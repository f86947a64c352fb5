"""Decides whether a machine's work on a task goes through a depot, the server's repository copy."""

import hashlib
from pathlib import PurePosixPath

from shiftboss.internal.runner.v1.repo_ops_pb2 import Depot
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.errors import NotFound
from shiftboss_scheduler.change import saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import tasks, workspaces


def depot_key(project: Project) -> str:
    """Return the key of a project's depot.

    The hash keeps a mirror that was made for another server from being mistaken for this project's.
    """
    place = f"{project.machine}:{project.directory}".encode()
    return f"{project.id}x{hashlib.blake2b(place, digest_size=6).hexdigest()}"


def mirrored_in(tx: Transaction, directory: str) -> Project | None:
    """Return the project that a directory is a mirror of, if any.

    A runner names a mirror's parent folder after the depot's key.
    """
    key = PurePosixPath(directory).parent.name
    try:
        project = workspaces.get_project(tx.db, key.partition("x")[0])
    except NotFound:
        return None
    return project if depot_key(project) == key else None


def depot_for(tx: Transaction, task: Task, machine: str) -> Depot | None:
    home, holder = tx.home_of(task), saving.unsent_on(tx, task)
    stays = len(tx.machines) == 1 or bool(task.travel_problem)
    if task.checkout != CHECKOUT_WORKTREE or (stays and machine == holder == home):
        return None
    key = depot_key(workspaces.get_project(tx.db, task.project))
    return Depot(key=key, at_home=machine == home, fetch=holder != machine)


def as_given_to(tx: Transaction, task: Task, machine: str) -> Task:
    """Return a task with its inputs, to send to a machine.

    The submitter's PATH is left out unless the task was submitted on that machine.
    """
    whole = tasks.with_inputs(tx.db, task)
    if machine != tx.home_of(task):
        whole.ClearField("submitter_path")
    return whole
