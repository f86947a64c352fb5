"""Deletes a task's records, and in the same commit records the places that still need cleaning."""

from functools import partial
from pathlib import PurePosixPath

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_DELETE, Depot, RepoOp
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.sandboxing import allowances_of
from shiftboss_common.contracts.task_states import (
    ENDED,
    has_unreviewed_changes,
    is_archived,
    is_merged,
)
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.branch_names import is_generated_for
from shiftboss_common.text.plain import listing
from shiftboss_scheduler.change import (
    archive,
    depots,
    lifecycle,
    merge_entries,
    repo_queue,
    reports,
    saving,
)
from shiftboss_scheduler.change.chains import Chains, has_branch_in
from shiftboss_scheduler.change.event_log import Step
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import (
    attempts,
    cleanups,
    dependencies,
    events,
    files,
    runs,
    tasks,
    workspaces,
)
from shiftboss_scheduler.store.cleanups import Cleanup, Place
from shiftboss_scheduler.validate.fields import copy_fields

_IDS_NAMED = 10


def stop(tx: Transaction, id: str) -> None:
    """Check that a task may be deleted, and cancel it if it is unfinished."""
    task = tasks.get(tx.db, id)
    if task.orchestrator and not task.HasField("cancel_time"):
        raise FailedPrecondition(
            f"Task {id} is an orchestrator; first end it with"
            f" `shiftboss orchestrator stop --workspace {task.workspace}`.",
            reason="TASK_IS_ORCHESTRATOR",
        )
    archive.check_unattended(tx, task)
    merge_entries.check_not_landing(task)
    if needy := _needing(tx, task):
        more = ["others"] if needy[_IDS_NAMED:] else []
        named = f"task{'s' * (len(needy) > 1)} {listing([*needy[:_IDS_NAMED], *more])}"
        raise FailedPrecondition(
            f"Task {id} is needed by {named}, to run after it or to build on its work; first"
            f" delete, archive or merge {'those' if needy[1:] else 'that'}.",
            reason="TASK_NEEDED",
        )
    if task.state not in ENDED:
        lifecycle.cancel(tx, id, ACTOR_PERSON)


def delete(tx: Transaction, id: str) -> None:
    stop(tx, id)
    if run := runs.of_task(tx.db, id):
        # The runner stops the run when it learns that the scheduler does not know it.
        reports.give_up(tx, run, "", task_pb2.FAILURE_CODE_INTERRUPTED)
    task = tasks.get(tx.db, id)
    # This comes first: the card's history can be deleted only once these rows exist.
    cleanups.add(tx.db, pending := _cleanups(tx, task))
    for cleanup in pending:
        if cleanup.place == Place.MACHINE:
            repo_queue.add(tx, REPO_OP_KIND_DELETE, id, cleanup.name)
    _unlink_others(tx, task)
    events.erase(tx.db, id)
    merge_entries.wake(tx, task.project)
    files.release_task(tx.db, id)
    tasks.remove(tx.db, id)
    for other in attempts.others(tx.db, task)[:1]:  # It may be the only one left.
        lifecycle.tell_followers(tx, other)
        tx.review_news.append((scheduler_pb2.TASK_EVENT_KIND_ARCHIVED, other))  # To rank the rest.
    kind = scheduler_pb2.TASK_EVENT_KIND_DELETED
    events.add(tx.db, kind, _tombstone(task), "", tx.now)
    tx.steps.append(Step(kind, id, task.state, ""))


def _made_branch(task: Task) -> str:
    """Return the task's branch if Shiftboss named it. Any other is the user's, and is kept."""
    return task.branch if is_generated_for(task.id, task.branch) else ""


def _related(tx: Transaction, task: Task) -> list[Task]:
    """Return the other tasks whose records may refer to `task`."""
    ids = set(dependencies.followers(tx.db, task.id))
    ids.update(int(child.id) for child in tasks.children_of(tx.db, task.id))
    for name in filter(None, (_made_branch(task), task.worktree)):
        ids.update(tasks.mentioning(tx.db, name))
    return [tasks.get(tx.db, id) for id in sorted(ids - {int(task.id)})]


def _needing(tx: Transaction, task: Task) -> list[str]:
    """Return the ids of the tasks that need `task`.

    Its commits also reach a task through a link of the chain that is archived, changed nothing, or
    has no branch in its project.
    """
    has_work = task.changes.file_count and not is_merged(task)
    needy, seen, links = set(), {task.id}, [task]
    while links:
        link = links.pop()
        for other in _related(tx, link):
            builds_on = link.id in other.after or (_made_branch(link) and other.base == link.branch)
            has_commits = builds_on and has_branch_in(other, task.project)
            passes_on = builds_on and not (has_commits and is_merged(other))
            if link is task or has_branch_in(link, task.project):
                needs = _needs(other, link)
            else:
                needs = bool(has_commits) and _may_merge(other)
            if needs:
                needy.add(other.id)
            elif has_work and passes_on and other.id not in seen:
                seen.add(other.id)
                links.append(other)
    return sorted(needy - {task.id}, key=int)


def _needs(other: Task, task: Task) -> bool:
    if is_archived(other):
        return False
    unfinished = _is_unfinished(other)
    follows, same_project = task.id in other.after, other.project == task.project
    in_worktree = task.worktree and PurePosixPath(other.directory).is_relative_to(task.worktree)
    if unfinished and (in_worktree or (follows and task.state != task_pb2.TASK_STATE_SUCCEEDED)):
        return True
    # Merging the other would land this task's commits too, which its own diff does not show.
    on_branch = _made_branch(task) and task.branch in (other.base, other.branch)
    unmerged = task.HasField("changes") and not is_merged(task)
    return bool(same_project and (follows or on_branch) and unmerged and _may_merge(other))


def _is_unfinished(task: Task) -> bool:
    return task.state not in ENDED and not task.HasField("cancel_time")


def _may_merge(task: Task) -> bool:
    return not is_archived(task) and (_is_unfinished(task) or has_unreviewed_changes(task))


def _unlink_others(tx: Transaction, task: Task) -> None:
    others = {other.id: other for other in _related(tx, task)}
    others |= {
        str(id): other
        for id in tasks.mentioning(tx.db, task.conversation_id)
        if (other := tasks.get(tx.db, id)).continuation.conversation_id == task.conversation_id
    }
    passed_on = Chains(tx).passed_on(task) if dependencies.followers(tx.db, task.id) else []
    for other in others.values():
        before = other.SerializeToString(deterministic=True)
        note = f"Task {task.id}, which it ran after, was deleted." if task.id in other.after else ""
        if task.id in other.after:
            kept = (id for id in (*other.after, *passed_on) if id != task.id)
            other.after[:] = list(dict.fromkeys(kept))
        if other.parent_task == task.id:
            other.parent_task = ""
        _remove_text(task, other)
        if other.SerializeToString(deterministic=True) != before:
            dependencies.clear(tx.db, other)
            dependencies.save(tx.db, other)
            saving.record(tx, other, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    for text in filter(None, (_made_branch(task), task.conversation_id)) if others else ():
        events.redact(tx.db, text, partial(_remove_text, task))


def _remove_text(deleted: Task, other: Task) -> None:
    """Remove what `other` copied from the deleted task: its last message, or its branch's name."""
    if other.continuation.conversation_id == deleted.conversation_id:
        other.continuation.conversation_id = other.continuation.last_message = ""
    if other.project == deleted.project and other.base and other.base == _made_branch(deleted):
        other.base = deleted.base


def _cleanups(tx: Transaction, task: Task) -> list[Cleanup]:
    id, project = int(task.id), workspaces.get_project(tx.db, task.project)
    found = [Cleanup(id, Place.DATABASE)]
    if task.checkout != work_pb2.CHECKOUT_IN_PLACE:
        found.append(Cleanup(id, Place.DEPOT, depots.depot_key(project)))
    if not (task.machine or task.run_count):  # No runner ever had it.
        return found
    # A task records only its latest machine, so ask every machine that has had its project.
    for name, entry in tx.machines.items():
        machine, at_home = entry.machine, name == tx.home_of(task)
        if not machine.pool and (at_home or task.project in machine.copied_projects):
            op = RepoOp(
                kind=REPO_OP_KIND_DELETE,
                repository=project.directory,
                depot=Depot(key=depots.depot_key(project), at_home=at_home),
                allowances=allowances_of(project),
            )
            names = ("id", "create_time", "checkout", "base", "worktree", "submitter_path")
            for_teardown = ("env_names", "agent", "access", "sandbox", "sandboxed")
            copy_fields(depots.as_given_to(tx, task, name), op.task, (*names, *for_teardown))
            op.task.branch = "" if _made_branch(task) else task.branch
            owner = "" if machine.own else name
            found.append(Cleanup(id, Place.MACHINE, owner, op.SerializeToString()))
    return found


def _tombstone(task: Task) -> Task:
    """Return the stub of a deleted task for its last event.

    It keeps the agent's conversation ids, so that chat can refuse to import the agent's history
    file.
    """
    left = Task(end_reason="" if task.state == task_pb2.TASK_STATE_SUCCEEDED else "It was deleted.")
    ids = ("id", "conversation_id", "agent_conversation_id", "workspace")
    copy_fields(task, left, (*ids, "state", "end_time", "run_count"))
    if task.HasField("continuation"):
        left.continuation.agent_conversation_id = task.continuation.agent_conversation_id
    return left
