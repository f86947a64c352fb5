"""Adds new tasks to the queue, and resolves the fields of new and edited ones."""

import contextlib
import graphlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.contracts.task_defaults import BRANCH_FIELDS
from shiftboss_common.errors import InvalidArgument, NotFound, ShiftbossError
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import (
    attached_files,
    checkouts,
    continuations,
    lifecycle,
    projects,
    saving,
)
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.editable import PLACE_FIELDS
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import attempts, dependencies, files, tasks, workspaces
from shiftboss_scheduler.validate import accounts, issue_tasks, secret_values
from shiftboss_scheduler.validate.fields import copy_fields
from shiftboss_scheduler.validate.model_names import display_name
from shiftboss_scheduler.validate.preflight import ValidatedTask

# These fields are resolved together, from the project and from each other.
CHECKOUT_FIELDS = PLACE_FIELDS | {
    "check",
    "max_check_retries",
    "open_pull_request",
    "auto_merge",
    "follow",
    "reviewer",
}
_CHOOSE_CHECKOUT = {"agent", "checkout", *BRANCH_FIELDS}
_SEEN_BY_FOLLOWERS = ("after", "project", "checkout", "base")


@dataclass(frozen=True)
class Entry:
    validated: ValidatedTask
    name: str = ""
    source: str = ""
    attempts: range = range(0)  # The positions of all its attempts in the batch, if it is one.


@contextlib.contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Prefix the message of any error with the task's source, such as a line of a batch file."""
    try:
        yield
    except ShiftbossError as error:
        if not source:
            raise
        raise type(error)(f"{one_line(source, 300)}: {error}", reason=error.reason) from None


def create(tx: Transaction, entries: Sequence[Entry], request_id: str | None) -> list[str]:
    if earlier := tasks.ids_for_request(tx.db, request_id):
        return earlier
    lifecycle.check_queue_has_room(tx, len(entries))
    last = tasks.last_id(tx.db)
    ids = [str(last + 1 + n) for n in range(len(entries))]
    named = {entry.name: id for entry, id in zip(entries, ids, strict=True) if entry.name}
    if cycle := _cycle({e.name: e.validated.task.after for e in entries if e.name}):
        with blamed_on(next(entry.source for entry in entries if entry.name == cycle[0])):
            raise _refusal_of(cycle)
    new = dict(zip(ids, entries, strict=True))
    for id, entry in new.items():
        task = entry.validated.task
        task.id, task.conversation_id = id, f"task-{id}"
        task.create_time.CopyFrom(to_timestamp(tx.now))
        if entry.attempts:
            task.attempts.tasks[:] = [ids[n] for n in entry.attempts]
        with blamed_on(entry.source):
            task.after[:] = _resolved(tx, task.after, named, last)
            _check_parent(tx, task, last)
            if task.column == COLUMN_DONE:
                raise InvalidArgument("A new task cannot be done; choose another column.")
    chains = Chains(tx, (entry.validated.task for entry in entries))
    # A command's checkout depends on those of the tasks that it runs after.
    for id in _in_order({id: entry.validated.task.after for id, entry in new.items()}):
        with blamed_on(new[id].source):
            _assign_project(tx, new[id].validated, new[id].validated.task, chains)
    for id, entry in new.items():
        task = entry.validated.task
        with blamed_on(entry.source):
            continuations.check_free(tx, task)
            attached_files.resolve(tx, task)
        task.model_display_name = display_name(task.model)
        lifecycle.join_queue(task, tx.now)
        inputs = tasks.split_inputs(task)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_CREATED)
        tasks.save_inputs(tx.db, id, inputs)
        dependencies.save(tx.db, task)
        if task.attached_files:
            files.use_in_prompt(tx.db, id, task.attached_files)
    if request_id:
        tasks.remember_request(tx.db, request_id, ids)
    return ids


def edited(tx: Transaction, before: Task, validated: ValidatedTask, names: Collection[str]) -> Task:
    """Return a copy of a task, which has its inputs, with the named fields of a validated one."""
    id, task = before.id, Task.FromString(before.SerializeToString())
    copy_fields(validated.task, task, names)
    if task.trigger.issue_url:
        issue_tasks.check_confined(task)
    if validated.task.origin_machine != before.origin_machine and "pinned_machine" in names:
        # An in-place task's directory is on the machine that it is pinned to.
        names = {*names, "origin_machine"}
    if not before.HasField("changes") and (CHECKOUT_FIELDS | {"agent"}) & set(names):
        copy_fields(validated.task, task, CHECKOUT_FIELDS - {"directory"})
    if _CHOOSE_CHECKOUT & set(names) or validated.task.default_checkout:
        task.default_checkout = validated.task.default_checkout
    if "attached_files" in names:
        attached_files.resolve(tx, task)
    if "parent_task" in names:
        _check_parent(tx, task, int(id) - 1)
    if "after" in names:
        task.after[:] = _resolved(tx, task.after, {}, tasks.last_id(tx.db))
        if cycle := _cycle(_ancestry(tx, task)):
            raise _refusal_of([f"task {member}" for member in cycle])
    if task.continuation != before.continuation:
        continuations.check_free(tx, task)
    if task.reviewer and "reviewer" not in names:
        named = workspaces.get_project(tx.db, before.project).file_reviewer
        task.reviewer = accounts.reviewer_after_edit(tx.machines, before, task, named)
    follows = "after" in names and task.default_checkout
    if follows or (CHECKOUT_FIELDS | {"agent", "workspace"}) & set(names):
        inherited = before.workspace == workspaces.get_project(tx.db, before.project).workspace
        if inherited and "directory" in names and "workspace" not in names:
            # Inherit the new project's workspace, or the task would escape that workspace's limit.
            task.workspace = ""
        _assign_project(tx, validated, task, Chains(tx))
    secret_values.keep_through_edit(before, task)
    return task


def follow_edit(tx: Transaction, before: Task, task: Task) -> None:
    """Update the tasks that run after one whose edit has been saved."""
    if any(getattr(task, name) != getattr(before, name) for name in _SEEN_BY_FOLLOWERS):
        _update_followers(tx, task)


def _update_followers(tx: Transaction, edited: Task) -> None:
    """Choose again the checkouts of the commands that wait behind an edited task."""
    chains = Chains(tx)
    for task in map(chains.task, _in_order(chains.waiting_behind(edited))):
        if task.default_checkout and not task.HasField("changes"):
            before = task.checkout, task.base
            checkouts.follow(
                task, workspaces.get_project(tx.db, task.project), chains.sources(task)
            )
            if (task.checkout, task.base) != before:
                _note_unsent(tx, task)
                saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)


def _follow_work(
    tx: Transaction, validated: ValidatedTask, task: Task, chains: Chains
) -> ValidatedTask:
    """Choose a command's checkout from its `after`. Return the validation that then applies."""
    other = validated.in_worktree
    # A pin makes an in-place task's directory one on that machine, so ask where a worktree's is.
    home = other if isinstance(other, ValidatedTask) else validated
    project = projects.open_project(
        tx, home.task.origin_machine, home.task.directory, home.findings
    )
    checkouts.follow(task, project, sources := chains.sources(task, project.id))
    if not sources:
        return validated
    if isinstance(other, ShiftbossError):
        raise other
    copy_fields(home.task, task, ("origin_machine", "directory", "submitter_path"))
    return home


def _assign_project(tx: Transaction, validated: ValidatedTask, task: Task, chains: Chains) -> None:
    had_worktree = task.checkout != CHECKOUT_IN_PLACE
    if task.default_checkout and (task.after or had_worktree) and not task.HasField("changes"):
        validated = _follow_work(tx, validated, task, chains)
    project = projects.open_project(tx, task.origin_machine, task.directory, validated.findings)
    task.project = project.id
    try:
        given = task.workspace and workspaces.get_workspace(tx.db, task.workspace).id
    except NotFound as error:
        raise InvalidArgument(str(error), reason=error.reason) from None
    task.workspace = given or project.workspace
    names_reviewer = task.HasField("reviewer")
    checkouts.settle(task, project, validated.findings)
    if task.reviewer and not names_reviewer:
        task.reviewer = accounts.projects_reviewer(tx.machines, task, task.reviewer)
    if not task.HasField("changes"):
        _note_unsent(tx, task)


def _note_unsent(tx: Transaction, task: Task) -> None:
    task.travel_problem = ""
    task.unsent_machine = tx.home_of(task) if saving.can_travel(task) else ""


def _in_order(after: Mapping[str, Collection[str]]) -> list[str]:
    """Return the keys of `after`, each behind those that it runs after."""
    return [id for id in graphlib.TopologicalSorter(after).static_order() if id in after]


def _check_parent(tx: Transaction, task: Task, last_id: int) -> None:
    """Require the parent to be older than its child, which rules out cycles."""
    parent = task.parent_task
    if parent and not (tasks.exists(tx.db, parent) and int(parent) <= last_id):
        raise InvalidArgument(
            f'There is no earlier task "{one_line(parent, 70)}" to be the parent;'
            " `shiftboss ps --all` lists the ids.",
            reason="PARENT_UNKNOWN",
        )


def _resolved(
    tx: Transaction, after: Sequence[str], named: Mapping[str, str], last_id: int
) -> list[str]:
    return list(dict.fromkeys(_id_of(tx, other, named, last_id) for other in after))


def _id_of(tx: Transaction, other: str, named: Mapping[str, str], last_id: int) -> str:
    """Return the id that an entry of `after` means."""
    if other in named:
        return named[other]
    if tasks.exists(tx.db, other) and int(other) <= last_id:
        task = tasks.get(tx.db, other)
        return (attempts.chosen(tx.db, task) or task).id
    way_out = (
        suggestion(other, named)
        if named and not other.isdigit()
        else "`shiftboss ps --all` lists the ids."
    )
    raise InvalidArgument(
        f'There is no task "{one_line(other, 70)}" to run after; {way_out}',
        reason="DEPENDENCY_UNKNOWN",
    )


def _ancestry(tx: Transaction, task: Task) -> dict[str, list[str]]:
    graph, unseen = {task.id: list(task.after)}, list(task.after)
    while unseen:
        if (id := unseen.pop()) not in graph:
            graph[id] = dependencies.after(tx.db, id)
            unseen += graph[id]
    return graph


def _cycle(after: Mapping[str, Collection[str]]) -> list[str]:
    """Return the tasks of a cycle, each of which runs after the next, or [] if there is none."""
    try:
        graphlib.TopologicalSorter(after).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _refusal_of(cycle: Sequence[str]) -> InvalidArgument:
    return InvalidArgument(
        f"The dependencies form a cycle ({' after '.join(cycle)}); remove one of them.",
        reason="DEPENDENCY_CYCLE",
    )
