"""Decides what `gc` may ask a machine to remove of a task, and records the result."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import Depot, RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import storage_pb2 as pb
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.storage_pb2 import StoredItem
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.contracts.sandboxing import allowances_of
from shiftboss_common.contracts.task_states import ENDED, in_merge_queue, is_archived
from shiftboss_scheduler.change import saving, teardowns, work
from shiftboss_scheduler.change.depots import depot_key, mirrored_in
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks, workspaces

_FOLDERS = (pb.STORED_KIND_WORKTREE, pb.STORED_KIND_FOLDER)
_NOT_OURS = "no task of this home has it"
# What was kept of a worktree, and what is left of one whose removal was interrupted.
_REMAINS = (".files", ".copies", ".removed", ".environment")


@dataclass
class Plan:
    # What the project has of the task. An item's `reason` holds unless an operation reports on it.
    items: list[StoredItem]
    ops: list[RepoOp] = field(default_factory=list)


def scope(tx: Transaction, project: str) -> tuple[list[Project], str]:
    """Return the projects to look at, and the name of the server's own machine."""
    one = [workspaces.get_project(tx.db, project)] if project else []
    return one or list(workspaces.projects_after(tx.db, 0)), tx.home_of(Task())


def stock_ops(
    tx: Transaction, projects: Sequence[Project], depots: Collection[str]
) -> dict[str, dict[str, RepoOp]]:
    """Return the operations that list what is stored, by machine and then by project."""
    ops: dict[str, dict[str, RepoOp]] = {}
    for project in projects:
        home, key = tx.home_of(Task(origin_machine=project.machine)), depot_key(project)
        if mirrored_in(tx, project.directory):  # It is listed as that project's mirror.
            continue
        for machine, entry in tx.machines.items():
            if machine == home or (key in depots and not entry.machine.pool):
                ops.setdefault(machine, {})[project.id] = RepoOp(
                    kind=repo_ops_pb2.REPO_OP_KIND_TAKE_STOCK,
                    repository=project.directory,
                    machine=machine,
                    depot=Depot(key=key, at_home=machine == home),
                    allowances=allowances_of(project),
                )
    return ops


def plan(tx: Transaction, stock_op: RepoOp, items: Sequence[StoredItem]) -> Plan:
    """Plan for the items that one machine has listed under one task id."""
    id, project, machine = items[0].task, items[0].project, stock_op.machine
    task = tasks.find(tx.db, id) if tasks.ID.fullmatch(id) else None
    planned = Plan(list(items))
    if task and task.project != project:
        planned.items, task = [item for item in items if item.kind not in _FOLDERS], None
    why = _why_needed(tx, task, machine) if task else _NOT_OURS
    for item in planned.items:
        item.reason = _reason(item, task, why, at_home=stock_op.depot.at_home)
    deleted = tasks.was_deleted(tx.db, id)
    if folders := [
        item.name
        for item in planned.items
        if item.kind in _FOLDERS and (deleted or (not why and item.name.endswith(_REMAINS)))
    ]:
        op = RepoOp()
        op.CopyFrom(stock_op)
        op.kind, op.task.id, op.folders[:] = repo_ops_pb2.REPO_OP_KIND_REMOVE_FOLDERS, id, folders
        planned.ops.append(op)
    if task and not why and any(item.kind != pb.STORED_KIND_FOLDER for item in planned.items):
        op = work.repo_op(tx, task, repo_ops_pb2.REPO_OP_KIND_COLLECT, machine)
        op.is_base, op.task.archive_requested = teardowns.is_base(tx, task), False
        planned.ops.append(op)
    return planned


def record(tx: Transaction, op: RepoOp, result: RepoOpResult) -> None:
    """Record the branch status, since the task may have been merged by hand after its archiving."""
    task = tasks.find(tx.db, op.task.id)
    if task and is_archived(task):
        teardowns.record_status(tx, op, result)


def forget_files(tx: Transaction, op: RepoOp, result: RepoOpResult) -> None:
    """Stop naming a task's uncommitted files, if their folder has been removed."""
    task = tasks.find(tx.db, op.task.id)
    if task and task.changes.kept_folder in (i.name for i in result.collected if not i.reason):
        task.changes.ClearField("kept_folder")
        task.changes.ClearField("ignored_paths")
        task.changes.ClearField("left_out_paths")
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


def _why_needed(tx: Transaction, task: Task, machine: str) -> str:
    """Return why a task needs what it has on a machine, or ""."""
    if task.state not in ENDED or runs.of_task(tx.db, task.id):
        return "its task has not ended"
    if in_merge_queue(task):
        return "its task is in the merge queue"
    if not is_archived(task):
        return "its task is not archived"
    if machine in task.kept_worktrees:
        return task.kept_worktrees[machine].partition(", since ")[2].removesuffix(".")
    return "its task's teardown has not finished" if task.HasField("teardown") else ""


def _reason(item: StoredItem, task: Task | None, why: str, *, at_home: bool) -> str:
    """Return why an item stays unless the machine removes it, or "" if that goes without saying."""
    if item.kind == pb.STORED_KIND_REFS:
        # The name has the task's creation time, which tells it from one of another home.
        is_own = task and item.name.endswith(f"-{task.create_time.ToMicroseconds():x}/")
        return "" if is_own else _NOT_OURS
    if item.kind == pb.STORED_KIND_BRANCH:
        # A mirror also has copies of the home's branches.
        return (why or "Shiftboss cannot tell that its work has landed") if at_home else ""
    if item.kind == pb.STORED_KIND_FOLDER and task:
        return "it has files that are in no commit; delete it once you have what you need"
    return why or "git does not know it as its task's worktree"
