"""Creates, updates and deletes workspaces and projects."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from shiftboss.internal.runner.v1.runner_pb2 import Findings
from shiftboss.scheduler.v1 import workspaces_pb2
from shiftboss.scheduler.v1.agents_pb2 import Account
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_ARCHIVED, ListTasksRequest
from shiftboss.scheduler.v1.workspaces_pb2 import (
    EditProjectListsRequest,
    Project,
    ProjectLists,
    Workspace,
)
from shiftboss_common.contracts.task_states import UNFINISHED
from shiftboss_common.errors import AlreadyExists, FailedPrecondition, InvalidArgument
from shiftboss_common.rpc.etags import check_etag
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import approvals, depots, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.allowed import without_false_wildcard
from shiftboss_scheduler.decide.model import DEFAULT_WORKSPACE
from shiftboss_scheduler.store import orchestrators, rules, tasks, workspaces
from shiftboss_scheduler.validate import allowances, task_fields
from shiftboss_scheduler.validate.fields import copy_fields

_WORKSPACE_ID = re.compile("[a-z][a-z0-9-]{0,62}")
_LISTS = [field.name for field in ProjectLists.DESCRIPTOR.fields]
_AS_AT_HOME = ("workspace", "max_running", "needs", "base", "check", *_LISTS)


def create_workspace(tx: Transaction, sent: Workspace) -> Workspace:
    if not _WORKSPACE_ID.fullmatch(sent.id):
        raise InvalidArgument(
            f'"{one_line(sent.id, 70)}" cannot name a workspace; use up to 63 lower-case letters,'
            " digits and dashes, starting with a letter."
        )
    workspace = Workspace(id=sent.id)
    copy_fields(sent, workspace, ["max_running", "max_unreviewed"])
    check_limit(workspace)
    if workspaces.find_workspace(tx.db, sent.id) not in (None, workspace):
        raise AlreadyExists(
            f"Workspace {sent.id} exists, with another limit; `shiftboss workspace set` changes it."
        )
    workspaces.save_workspace(tx.db, workspace)
    return workspace


def update_workspace(tx: Transaction, sent: Workspace, names: Collection[str]) -> Workspace:
    workspace = workspaces.get_workspace(tx.db, sent.id)
    check_etag(sent.etag, workspace, f"Workspace {workspace.id}")
    copy_fields(sent, workspace, names)
    check_limit(workspace)
    workspaces.save_workspace(tx.db, workspace)
    return workspace


def delete_workspace(tx: Transaction, id: str) -> None:
    workspaces.get_workspace(tx.db, id)
    if id == DEFAULT_WORKSPACE:
        raise FailedPrecondition("The default workspace always exists, and cannot be deleted.")
    if tasks.count(tx.db, ListTasksRequest(workspace=id, states=UNFINISHED)):
        raise FailedPrecondition(f"Workspace {id} has unfinished tasks; wait for them, or cancel.")
    if any(orchestrator.workspace == id for orchestrator in orchestrators.active(tx.db)):
        raise FailedPrecondition(
            f"Workspace {id} has an orchestrator; `shiftboss orchestrator stop --workspace {id}`"
            " ends it."
        )
    if rules.of_workspace(tx.db, id):  # Otherwise a token could remove the rules without a passkey.
        raise FailedPrecondition(
            f"Workspace {id} has standing rules; remove them first, with"
            f" `shiftboss rule rm -w {id}` and your passkey."
        )
    for project in workspaces.projects_after(tx.db, 0):
        if project.workspace == id:
            raise FailedPrecondition(
                f"Project {project.directory} is in workspace {id}; move it with"
                " `shiftboss project set --workspace`."
            )
    if stopped := orchestrators.get(tx.db, id):
        task = tasks.get(tx.db, stopped.task)
        task.archive_time.CopyFrom(to_timestamp(tx.now))
        saving.record(tx, task, TASK_EVENT_KIND_ARCHIVED, "Archived with its workspace.")
        orchestrators.remove(tx.db, id)
    workspaces.delete_workspace(tx.db, id)


def open_project(
    tx: Transaction, machine: str, directory: str, findings: Findings | None
) -> Project:
    """Return a directory's project, creating it if needed and updating it from `findings`."""
    if findings:
        candidates = [findings.project_directory or directory]
    else:
        # No runner could look for the repository, so the nearest known project is the best guess.
        candidates = [directory, *map(str, PurePosixPath(directory).parents)]
    known = (workspaces.project_at(tx.db, machine, candidate) for candidate in candidates)
    project = next(filter(None, known), None)
    project = project or _new_project(tx, machine, candidates[0])
    before = project.SerializeToString()
    if findings:
        _take_findings(project, findings)
    if not project.id or project.SerializeToString() != before:
        _save_project(tx, project)
    return project


def _new_project(tx: Transaction, machine: str, directory: str) -> Project:
    """Return a new project. A mirror inherits the settings of the original project.

    Otherwise a task queued from a mirror would escape its project's workspace and check.
    """
    project = Project(machine=machine, directory=directory, workspace=DEFAULT_WORKSPACE)
    if original := depots.mirrored_in(tx, directory):
        copy_fields(original, project, _AS_AT_HOME)
    return project


def _take_findings(project: Project, findings: Findings) -> None:
    project.repository = findings.repository
    project.file_needs[:] = task_fields.checked_needs(findings.project_needs)
    project.file_base, project.file_check = findings.project_base, findings.project_check
    project.file_reviewer = findings.project_reviewer
    project.ClearField("file_max_check_retries")
    if findings.HasField("project_max_check_retries"):
        project.file_max_check_retries = findings.project_max_check_retries


def update_project(tx: Transaction, sent: Project, names: Collection[str]) -> Project:
    project = workspaces.get_project(tx.db, sent.id)
    check_etag(sent.etag, project, f"Project {project.directory}")
    earlier_commands = set(project.allowed_commands)
    copy_fields(sent, project, names)
    check_limit(project)
    project.needs[:] = task_fields.checked_needs(project.needs)
    project.workspace = workspaces.get_workspace(tx.db, project.workspace or DEFAULT_WORKSPACE).id
    task_fields.check_branch_name("base", project.base)
    task_fields.check_check(project.check)
    project.allowed_commands[:] = task_fields.checked_commands(project.allowed_commands)
    for line in project.allowed_commands:
        if line not in earlier_commands:
            _check_wildcards(line)
    allowances.normalise(project)
    allowances.check_lengths(project)
    _save_project(tx, project)
    approvals.grant_what_is_allowed(tx, project)
    return project


def edit_lists(tx: Transaction, request: EditProjectListsRequest) -> Project:
    project = workspaces.get_project(tx.db, request.id)
    allowances.normalise(request.remove)
    for name in _LISTS:
        entries, removed = getattr(project, name), set(getattr(request.remove, name))
        kept = [entry for entry in entries if entry not in removed]
        entries[:] = dict.fromkeys([*kept, *getattr(request.add, name)])
    return update_project(tx, project, _LISTS)


def _check_wildcards(line: str) -> None:
    if meant := without_false_wildcard(line):
        raise InvalidArgument(
            f'The * in "{one_line(line, 70)}" would match only a * itself. It stands for further'
            f' arguments only as the last word, as in "{one_line(meant, 70)}". To allow exactly'
            " this line, approve it always when an agent asks.",
            reason="NOT_A_WILDCARD",
        )


def _save_project(tx: Transaction, project: Project) -> None:
    project.ClearField("needs_source")
    if project.needs:
        project.needs_source = workspaces_pb2.NEEDS_SOURCE_MANUAL
    elif project.file_needs:
        project.needs_source = workspaces_pb2.NEEDS_SOURCE_FILE
    workspaces.save_project(tx.db, project)


def check_limit(resource: Workspace | Project | Account) -> None:
    for name in ("max_running", "max_unreviewed"):
        if getattr(resource, name, 0) < 0:
            raise InvalidArgument(
                f"The limit on {name.removeprefix('max_')} tasks cannot be negative; leave it unset"
                " for no limit."
            )
