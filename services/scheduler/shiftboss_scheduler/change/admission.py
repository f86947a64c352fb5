"""Adds new tasks to the queue, and edits existing ones."""

import contextlib
import graphlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.task_defaults import BRANCH_FIELDS
from shiftboss_common.contracts.task_states import ENDED, is_merge_check, is_reviewer
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, NotFound, ShiftbossError
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import (
    attached_files,
    checkouts,
    continuations,
    lifecycle,
    projects,
    saving,
)
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import attempts, claims, dependencies, files, runs, tasks, workspaces
from shiftboss_scheduler.validate import accounts, issue_tasks, secret_values
from shiftboss_scheduler.validate.fields import copy_fields
from shiftboss_scheduler.validate.model_names import display_name
from shiftboss_scheduler.validate.preflight import ValidatedTask

ALWAYS_EDITABLE = frozenset({"title", "priority", "latest_start_time", "accepted_flags"})
_EDITABLE_IF_AUXILIARY = frozenset({"priority", "memory_bytes", "pinned_machine"})
_FIXED_ONCE_BEGUN = frozenset(
    {
        "prompt",
        "attached_files",
        "agent",
        "directory",
        "plan_only",
        "pinned_machine",
        "continuation",
    }
)
_FIXED_WITH_A_BRANCH = frozenset({"directory", "origin_machine", "checkout", "base", "branch"})
# These fields are resolved together, from the project and from each other.
CHECKOUT_FIELDS = _FIXED_WITH_A_BRANCH | {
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


def check_editable(tx: Transaction, task: Task, names: Collection[str]) -> None:
    if task.orchestrator and set(names) - {"title"}:
        raise FailedPrecondition(
            f"Task {task.id} is an orchestrator; change it with `shiftboss orchestrator set`.",
            reason="TASK_IS_ORCHESTRATOR",
        )
    if is_merge_check(task) and set(names) - _EDITABLE_IF_AUXILIARY:
        raise FailedPrecondition(
            f"Task {task.id} is a check of the merge queue; only its priority, memory and machine"
            " can change.",
            reason="TASK_IS_MERGE_CHECK",
        )
    if "each" in names:
        raise InvalidArgument("each is only for new tasks; queue attempts with `shiftboss run`.")
    if is_reviewer(task) and set(names) - _EDITABLE_IF_AUXILIARY:
        raise FailedPrecondition(
            f"Task {task.id} is a reviewer; only its priority, memory and machine can change.",
            reason="TASK_IS_REVIEWER",
        )
    ended = task.state in ENDED
    waits = task.state in (task_pb2.TASK_STATE_QUEUED, task_pb2.TASK_STATE_PAUSED)
    if ended or runs.of_task(tx.db, task.id):
        allowed = {"title", "accepted_flags"} if ended else ALWAYS_EDITABLE
        refused, why = (
            set(names) - allowed,
            lifecycle.state_text(task) if not waits else "is frozen",
        )
    else:
        refused = set(names) & _FIXED_ONCE_BEGUN if task.agent_conversation_id else set()
        why = "has begun its conversation"
        if not refused and task.HasField("changes"):
            refused, why = set(names) & _FIXED_WITH_A_BRANCH, "has its branch"
        if not refused and task.attempts.tasks:
            refused = set(names) & {*_FIXED_WITH_A_BRANCH, "after"}
            why = "is one of several attempts"
    if refused:
        what = min(refused).removesuffix("_bytes").replace("_", " ")
        raise FailedPrecondition(
            f"Task {task.id} {why}, so its {what} cannot change; queue a new task instead.",
            reason="TASK_NOT_EDITABLE",
        )


def edit(tx: Transaction, id: str, validated: ValidatedTask, names: Collection[str]) -> None:
    """Copy the named fields from a validated copy into the stored task.

    The task's state may have changed since the validation, so it is checked again.
    """
    before = tasks.get(tx.db, id)
    check_editable(tx, before, names)
    task = tasks.with_inputs(tx.db, before)
    unchanged = task.SerializeToString(deterministic=True)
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
        files.use_in_prompt(tx.db, id, task.attached_files)
    if "parent_task" in names:
        _check_parent(tx, task, int(id) - 1)
    if "after" in names:
        task.after[:] = _resolved(tx, task.after, {}, tasks.last_id(tx.db))
        dependencies.clear(tx.db, task)
        dependencies.save(tx.db, task)
        if cycle := _cycle(_ancestry(tx, id)):
            raise _refusal_of([f"task {member}" for member in cycle])
    if task.continuation != before.continuation:
        continuations.check_free(tx, task)
    follows = "after" in names and task.default_checkout
    if follows or (CHECKOUT_FIELDS | {"agent", "workspace"}) & set(names):
        inherited = before.workspace == workspaces.get_project(tx.db, before.project).workspace
        if inherited and "directory" in names and "workspace" not in names:
            # Inherit the new project's workspace, or the task would escape that workspace's limit.
            task.workspace = ""
        _assign_project(tx, validated, task, Chains(tx))
    secret_values.keep_through_edit(Task.FromString(unchanged), task)
    if task.SerializeToString(deterministic=True) == unchanged:
        return
    task.edit_count += 1
    if task.earliest_start_time != before.earliest_start_time:
        state = task.state
        lifecycle.join_queue(task, min(tx.now, from_timestamp(task.queue_time)))
        task.state = state
    if task.after_any != before.after_any:
        task.released_by = ""
    if _desktop_wanted(task) != _desktop_wanted(before):
        claims.remove(tx.db, id)
        task.desktop_id, tx.claims_changed = "", True
    if task.start_conflict:
        task.ClearField("retry_time")
    if task.model != before.model:
        task.model_display_name = display_name(task.model)
    tasks.save_inputs(tx.db, id, tasks.split_inputs(task))
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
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


def _ancestry(tx: Transaction, id: str) -> dict[str, list[str]]:
    graph: dict[str, list[str]] = {}
    unseen = [id]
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


def _desktop_wanted(task: Task) -> object:
    return task.desktop and (task.desktop_options, sandboxing.mode_of(task))
