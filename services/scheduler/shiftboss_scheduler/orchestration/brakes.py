"""Checks the effects of each change that an orchestrator makes, inside its transaction.

So a limit holds whichever call would exceed it, and a refusal rolls back the whole change.
"""

from collections.abc import Callable, Collection
from datetime import timedelta
from pathlib import PurePosixPath
from typing import TypeVar

from shiftboss.scheduler.v1.approval_pb2 import APPROVAL_KIND_PLAN, APPROVAL_KIND_QUESTION
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON
from shiftboss.scheduler.v1.task_pb2 import (
    ACCESS_FULL,
    TASK_STATE_PAUSED,
    TASK_STATE_QUEUED,
    Access,
    Task,
)
from shiftboss_common.auth import scopes
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import PermissionDenied, ResourceExhausted
from shiftboss_common.text.plain import counted, enum_word, one_line
from shiftboss_common.text.units import format_duration
from shiftboss_scheduler.change.pausing import HOLDING
from shiftboss_scheduler.change.saving import can_travel
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.board import ACTIVE
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import orchestrators, starts, tasks, workspaces

T = TypeVar("T")


class Scope:
    """The tasks that an orchestrator's token may act on. A revoked token raises an error."""

    def __init__(self, tx: Transaction, caller: Caller) -> None:
        found = orchestrators.get(tx.db, caller.subject)
        scopes.check_token(caller, orchestrators.token_id(found) if found else "")
        assert found is not None
        self.tx, self.caller, self.orchestrator = tx, caller, found
        own = tasks.get(tx.db, found.task)
        # Its turn keeps the sandbox that it began in, even if its settings have changed since.
        self.is_sandboxed = own.sandboxed or self._is_sandboxed_on(own, tx.home_of(own))

    def task(self, id: str) -> Task:
        task = tasks.get(self.tx.db, id)
        if task.workspace != self.caller.subject:
            raise scopes.outside(self.caller, f"Task {id}")
        return task

    def other_task(self, id: str) -> Task:
        if (task := self.task(id)).orchestrator:
            raise PermissionDenied(
                f"Task {id} is the orchestrator itself, which only a person steers; name another.",
                reason="TASK_IS_ORCHESTRATOR",
            )
        return task

    def check_access(self, task: Task, name: str = "") -> None:
        unbounded = task.agent == SHELL or task.desktop or task.env_names
        needed, own = ACCESS_FULL if unbounded else task.access, self.orchestrator.access
        if needed > own:
            why = " (as a shell command, a desktop or variables count)" if unbounded else ""
            way_out = "give it no more" if name else "leave this to a person"
            raise PermissionDenied(
                f"{name or f'Task {task.id}'} has {enum_word(Access, needed)} access{why}, and the"
                f" orchestrator only {enum_word(Access, own)}; {way_out}.",
                reason="MORE_ACCESS",
            )
        self.check_sandbox(task, name)

    def check_sandbox(self, task: Task, name: str = "", destination: str = "") -> None:
        """Keep a sandboxed orchestrator from using a task that runs, or may run, unconfined."""
        if not self.is_sandboxed:
            return
        # An agent stays with its history, and any other task that can travel may go anywhere.
        only = task.pinned_machine or (task.machine if task.agent_conversation_id else "")
        only = only or ("" if can_travel(task) else self.tx.home_of(task))
        machines = {task.machine, destination, *([only] if only else self.tx.machines)} - {""}
        if not all(self._is_sandboxed_on(task, one) for one in machines):
            way_out = "leave the sandbox on" if name else "leave this to a person"
            raise PermissionDenied(
                f"{name or f'Task {task.id}'} may run without a sandbox, and the orchestrator is in"
                f" one; {way_out}.",
                reason="LESS_SANDBOX",
            )

    def _is_sandboxed_on(self, task: Task, name: str) -> bool:
        entry = self.tx.machines.get(name)
        enabled = entry is None or sandboxing.is_enabled_on(entry.machine)
        return sandboxing.is_sandboxed(task, enabled=enabled)


def checked_change(
    caller: Caller, id: str | None, work: Callable[[Transaction], T], tx: Transaction
) -> T:
    """Run an orchestrator's change, and raise if its effects are not allowed.

    `id` is the task that the call is about, or None for a call that creates tasks.
    """
    scope, last_id = Scope(tx, caller), tasks.last_id(tx.db)
    before = None if id is None else scope.other_task(id)
    known = () if before else {project.id for project in workspaces.projects_after(tx.db, 0)}
    result = work(tx)
    created = [tasks.get(tx.db, new) for new in range(last_id + 1, tasks.last_id(tx.db) + 1)]
    for task in created:
        _check_project(scope, task, known)
        scope.check_access(task)
        if not _holds(task):  # A deferred task counts as a start when it is released.
            _count_start(scope)
    if before:
        after = scope.task(before.id)
        _check_pause_stands(before, after)
        _check_request_stands(before, after)
        if _is_let_go(before, after) or _plans_again(before, after) or _answers(before, after):
            scope.check_access(after)
            _count_start(scope)
    return result


def _holds(task: Task) -> set[str]:
    """Return what keeps a task from running until someone lifts it."""
    waits = task.state in (TASK_STATE_QUEUED, TASK_STATE_PAUSED)
    holds = {
        "end": task.state in ENDED,
        "pause": task.pause.state in HOLDING,
        "card": waits and (task.column not in ACTIVE or bool(task.blockers)),
    }
    return {name for name, applies in holds.items() if applies}


def _is_let_go(before: Task, after: Task) -> bool:
    is_over = after.state in ENDED or after.HasField("cancel_time")
    return bool(_holds(before) - _holds(after)) and not is_over


def _plans_again(before: Task, after: Task) -> bool:
    """Return whether a message asks for a new plan, which counts as a start.

    Each plan wakes the orchestrator, so without a count the two could loop for ever.
    """
    has_plan = before.pending_approval.kind == APPROVAL_KIND_PLAN
    return has_plan and after.queued_message_count > before.queued_message_count


def _answers(before: Task, after: Task) -> bool:
    """Return whether a question is answered or withdrawn, which counts for the same reason."""
    goes_on = not (after.HasField("pending_approval") or after.HasField("cancel_time"))
    return before.pending_approval.kind == APPROVAL_KIND_QUESTION and goes_on


def _check_project(scope: Scope, task: Task, known: Collection[str]) -> None:
    db, orchestrator = scope.tx.db, scope.orchestrator
    project = workspaces.get_project(db, task.project)
    if project.id in known:
        # A person chose the orchestrator's own directory, whichever workspace that is in.
        is_its_own = project.id == tasks.get(db, orchestrator.task).project
        allowed = is_its_own or project.workspace == orchestrator.workspace
    else:
        # A directory outside the orchestrator's own needs full access. From a sandbox no new
        # project is expected, so one here means that a link has replaced a known one.
        is_below = PurePosixPath(project.directory).is_relative_to(orchestrator.directory)
        allowed = (is_below or orchestrator.access == ACCESS_FULL) and not scope.is_sandboxed
        project.workspace = orchestrator.workspace
        workspaces.save_project(db, project)
    if not allowed:
        raise scopes.outside(scope.caller, f"The directory {one_line(task.directory, 200)}")


def _check_pause_stands(before: Task, after: Task) -> None:
    is_paused = before.pause.state in HOLDING and before.pause.actor == ACTOR_PERSON
    if (is_paused or before.HasField("attachment")) and any(
        getattr(before, name) != getattr(after, name)
        for name in ("pause", "attachment", "cancel_time", "relocation", "pinned_machine")
    ):
        raise PermissionDenied(
            f"Task {before.id} is held by a person, whose pause the orchestrator may not change or"
            " end; ask them.",
            reason="PAUSE_OUTRANKS",
        )


def _check_request_stands(before: Task, after: Task) -> None:
    asked = before.pending_approval
    may_answer = asked.kind in (APPROVAL_KIND_PLAN, APPROVAL_KIND_QUESTION)
    if not asked.id or may_answer or after.HasField("cancel_time"):
        return
    if after.pending_approval.id != asked.id:
        raise PermissionDenied(
            f"Task {before.id} asks for permission, and only a person may answer or withdraw that;"
            " tell them. A message without `now` waits until they have.",
            reason="FOR_A_PERSON",
        )


def _count_start(scope: Scope) -> None:
    tx, orchestrator = scope.tx, scope.orchestrator
    if (left := starts.time_until_room(tx.db, orchestrator, tx.now)) != timedelta(0):
        cap = orchestrator.max_starts_per_hour
        wait = f"wait {format_duration(left)}, or " if left else ""
        raise ResourceExhausted(
            f"The orchestrator has reached its cap of {counted(cap, 'start')} in any hour, so"
            f" nothing was done; {wait}ask a person to raise it with `shiftboss orchestrator set`.",
            reason="START_CAP",
        )
    starts.add(tx.db, orchestrator.workspace, tx.now)
