"""Authorizes an orchestrator's calls to the scheduler. `brakes` then checks their effects."""

import hashlib
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Any

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import ACCESS_EDIT, ACCESS_FULL, Task
from shiftboss_common.auth import scopes
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import InvalidArgument, PermissionDenied
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.update_masks import masked_fields, output_only
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change import callers, editing
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.orchestration.brakes import Scope, checked_change
from shiftboss_scheduler.store import tasks, workspaces
from shiftboss_scheduler.validate import accounts

# These are allowlists, so that a new field is refused until someone has thought about it.
_ITS_TO_SET = {
    *("prompt", "title", "agent", "fallback_agents", "model", "access", "plan_only", "unattended"),
    *("plan_model", "conflict_model", "effort"),
    *("directory", "checkout", "base", "workspace", "parent_task", "detached", "column"),
    *("priority", "after", "after_any", "earliest_start_time", "latest_start_time", "timeout"),
    *("needs", "pinned_machine", "heavy", "memory_bytes", "memory_limit_bytes", "sandbox"),
    "max_cost_usd",
    *output_only(Task.DESCRIPTOR),
}
# Each of these runs commands, chooses which are run, or reaches beyond the task's own branch.
_WITH_FULL_ACCESS = {
    *("check", "max_check_retries", "env", "submitter_path", "desktop", "desktop_options"),
    *("secrets", "branch", "open_pull_request"),
}
# These also act outside a sandbox, or choose what it shows.
_WITHOUT_A_SANDBOX = {"env", "submitter_path", "desktop_options", "branch", "open_pull_request"}


async def admit(dispatcher: Dispatcher, caller: Caller, method: str, request: Any) -> None:
    """Authorize an orchestrator's call, and make its changes go through `brakes`."""
    if method not in _CALLS:
        raise scopes.unwatched(method)
    field, check = _CALLS[method]
    id = attrgetter(field)(request) if field else None
    await dispatcher.read(lambda tx: check(Scope(tx, caller), request, id))
    callers.set_guard(partial(checked_change, caller, id))


def _anything(scope: Scope, request: Any, id: None) -> None:
    """Allow the call, since machines belong to no workspace."""


def _list(scope: Scope, request: pb.ListTasksRequest, id: None) -> None:
    request.workspace = scopes.own_workspace(scope.caller, request.workspace)


def _select(scope: Scope, request: pb.SelectTasksRequest, id: None) -> None:
    for other in set(request.ids):
        scope.task(other)
    if request.HasField("filter"):
        request.filter.workspace = scopes.own_workspace(scope.caller, request.filter.workspace)


def _read(scope: Scope, request: Any, id: str) -> None:
    scope.task(id)


def _hold(scope: Scope, request: Any, id: str) -> None:
    scope.other_task(id)


def _drive(scope: Scope, request: Any, id: str) -> None:
    """Require the orchestrator to have the task's access, which instructing or resuming it uses."""
    scope.check_access(task := scope.other_task(id))
    if task.pending_options:
        scope.check_access(editing.pending(scope.tx, task))


def _move(scope: Scope, request: pb.MoveTaskRequest, id: str) -> None:
    _drive(scope, request, id)
    scope.check_sandbox(scope.task(id), destination=request.machine)


def _update(scope: Scope, request: pb.UpdateTaskRequest, id: str) -> None:
    scope.other_task(id)
    if others := set(masked_fields(request.task, request.update_mask)) - {"priority"}:
        raise _not_its_to_set(min(others))


def _approve(scope: Scope, request: pb.ApproveTaskRequest, id: str) -> None:
    _drive(scope, request, id)
    if request.always:
        raise _not_its_to_set("always")


def _send(scope: Scope, request: pb.SendMessageRequest, id: str) -> None:
    _drive(scope, request, id)
    if request.attached_files:
        raise _not_its_to_set("attached_files")
    if options := masked_fields(request.options, request.update_mask):
        raise _not_its_to_set(min(options))
    if is_reviewer(scope.task(id)):  # Its verdict decides what lands unread.
        raise PermissionDenied(
            f"Task {id} is a reviewer, which only a person may instruct.", reason="FOR_A_PERSON"
        )
    request.request_id = _own_key(scope, request.request_id)


def _create(scope: Scope, request: pb.CreateTaskRequest, id: None) -> None:
    task, orchestrator = request.task, scope.orchestrator
    _check_fields(task, scope)
    task.workspace = scopes.own_workspace(scope.caller, task.workspace)
    for other in [*task.after, *{task.parent_task} - {"", orchestrator.task}]:
        scope.other_task(other)
    if task.parent_task not in ("", orchestrator.task):
        raise _not_its_to_set("parent_task")
    if ".." in PurePosixPath(task.directory).parts:
        raise InvalidArgument('directory holds ".."; give its path without that.')
    # Detached, so that nothing which is done to the orchestrator ends its tasks.
    task.parent_task, task.detached = orchestrator.task, True
    task.agent = task.agent or orchestrator.agent
    accounts.check_of_orchestrator(scope.tx.machines, task, orchestrator.agent)
    task.access = task.access or min(ACCESS_EDIT, orchestrator.access)
    if scope.is_sandboxed:  # Whatever the task's access, and the settings of its machine.
        task.sandbox = task.sandbox or SANDBOX_MODE_ON
    task.directory = task.directory or orchestrator.directory
    task.submitter_path = task.submitter_path or orchestrator.submitter_path
    task.origin_machine = tasks.get(scope.tx.db, orchestrator.task).origin_machine
    if scope.is_sandboxed:
        _check_is_chosen_by_a_person(task, scope)
    scope.check_access(task, "The task")
    request.request_id = _own_key(scope, request.request_id)


def _check_is_chosen_by_a_person(task: Task, scope: Scope) -> None:
    """Allow only the orchestrator's own directory, or that of a project of its workspace.

    It or its tasks may have made any other: as a link that leads out, or as a repository whose
    settings the runner's git would obey. So this must come before the preflight looks there.
    """
    orchestrator, directory = scope.orchestrator, str(PurePosixPath(task.directory))
    if directory == str(PurePosixPath(orchestrator.directory)):
        return
    project = workspaces.project_at(scope.tx.db, task.origin_machine, directory)
    if not (project and project.workspace == orchestrator.workspace):
        raise PermissionDenied(
            f"The directory {one_line(directory, 200)} is outside the projects of workspace"
            f" {orchestrator.workspace}, to which a sandboxed orchestrator is kept. Give a"
            " project's top folder, and name any subfolder in the prompt, or ask a person to run"
            f" `shiftboss project set --workspace {orchestrator.workspace}` there.",
            reason="LESS_SANDBOX",
        )


def _check_fields(task: Task, scope: Scope) -> None:
    for name in sorted({field.name for field, _ in task.ListFields()} - _ITS_TO_SET):
        if name not in _WITH_FULL_ACCESS:
            raise _not_its_to_set(name)
        if scope.orchestrator.access != ACCESS_FULL:
            raise PermissionDenied(
                f"Setting {name} takes full access, which the orchestrator lacks; leave it out.",
                reason="MORE_ACCESS",
            )
        if scope.is_sandboxed and name in _WITHOUT_A_SANDBOX:
            raise PermissionDenied(
                f"Setting {name} reaches outside the orchestrator's sandbox; leave it out.",
                reason="LESS_SANDBOX",
            )


def _own_key(scope: Scope, given: str) -> str:
    """Scope a request id to the orchestrator, so that it cannot get another caller's response."""
    key = requests.request_id(given)
    return hashlib.sha256(f"{scope.caller.subject} {key}".encode()).hexdigest() if key else ""


def _not_its_to_set(name: str) -> PermissionDenied:
    return PermissionDenied(
        f"An orchestrator may not set {name}; leave it out.", reason="FOR_A_PERSON"
    )


# For each method, the field that names its task, and its check.
_CALLS: dict[str, tuple[str, Callable[[Scope, Any, Any], None]]] = {
    "ListMachines": ("", _anything),
    "ListTasks": ("", _list),
    "SelectTasks": ("", _select),
    "GetTask": ("id", _read),
    "GetCard": ("task", _read),
    "CreateTask": ("", _create),
    "UpdateTask": ("task.id", _update),
    "UpdateCard": ("card.task", _hold),
    "EditBlockers": ("task", _hold),
    "CancelTask": ("id", _hold),
    "PauseTask": ("id", _hold),
    "ResumeTask": ("id", _drive),
    "MoveTask": ("id", _move),
    "SendMessage": ("id", _send),
    "ApproveTask": ("id", _approve),
}
