from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import workspaces_pb2
from shiftboss.scheduler.v1.workspaces_pb2 import Workspace
from shiftboss_cli.actions.projects import describe_limit, limit_option, limit_text
from shiftboss_cli.args.options import (
    TEXT,
    command_group,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
)
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts import values
from shiftboss_common.text.plain import counted

_unreviewed_option = click.option(
    "--max-unreviewed",
    type=TEXT,
    metavar="N|none",
    help="While so many of its tasks await review, no new one with a worktree starts.",
)


@subcommand("create", "shiftboss workspace create client-a --max-running 2")
@click.argument("name", type=TEXT)
@limit_option
@_unreviewed_option
@pass_client
def create(client: Client, /, name: str, **limits: str | None) -> None:
    """Make a workspace."""
    wanted = Workspace(id=name, **_limits(limits))
    existed = any(workspace.id == name for workspace in _workspaces(client))
    made = client.workspaces.CreateWorkspace(
        workspaces_pb2.CreateWorkspaceRequest(workspace=wanted)
    )
    if wants_json():
        print_json(made)
    elif existed:
        remark(f"Workspace {name} already exists; nothing changed.")
    else:
        remark(f"Made workspace {name}, which {describe_limit(made)}.")
        if made.HasField("max_unreviewed"):
            remark(f"It {_describe_review_limit(made)}.")


@subcommand("list", "shiftboss workspace list")
@pass_client
def list_workspaces(client: Client) -> None:
    """List the workspaces."""
    found = _workspaces(client)
    if wants_json():
        print_json(workspaces_pb2.ListWorkspacesResponse(workspaces=found))
    else:
        rows = [[w.id, str(w.running_count), limit_text(w), _unreviewed(w)] for w in found]
        print_table(["WORKSPACE", "RUNNING", "LIMIT", "UNREVIEWED"], rows)


@subcommand("set", "shiftboss workspace set default --max-running 4 --max-unreviewed 10")
@click.argument("name", type=TEXT)
@limit_option
@_unreviewed_option
@pass_client
def set_limit(client: Client, /, name: str, **limits: str | None) -> None:
    """Change a workspace's limits. Lowering one ends nothing."""
    if not (fields := _limits(limits)):
        raise click.UsageError("Say what to change: --max-running or --max-unreviewed.")
    request = workspaces_pb2.UpdateWorkspaceRequest(
        workspace=Workspace(id=name, **fields), update_mask=FieldMask(paths=fields)
    )
    before = client.workspaces.GetWorkspace(workspaces_pb2.GetWorkspaceRequest(id=name))
    after = client.workspaces.UpdateWorkspace(request)
    if wants_json():
        print_json(after)
        return
    changes = []
    if limit_text(before) != limit_text(after):
        changes.append(f"now {describe_limit(after)}")
    if _describe_review_limit(before) != _describe_review_limit(after):
        changes.append(f"now {_describe_review_limit(after)}")
    for change in changes or ["is already like that; nothing changed"]:
        remark(f"Workspace {name} {change}.")


@subcommand("delete", "shiftboss workspace delete client-a")
@click.argument("name", type=TEXT)
@pass_client
def delete(client: Client, name: str) -> None:
    """Delete one that has no project, rule or unfinished task."""
    nothing = client.workspaces.DeleteWorkspace(workspaces_pb2.DeleteWorkspaceRequest(id=name))
    if wants_json():
        print_json(nothing)
    else:
        remark(f"Deleted workspace {name}.")


command = command_group(
    "workspace",
    "Group projects under limits on running and unreviewed tasks.",
    create,
    list_workspaces,
    set_limit,
    delete,
)


def _limits(flags: dict[str, str | None]) -> dict[str, Any]:
    return {
        name: read_flag(f"--{name.replace('_', '-')}", values.limit, given)
        for name, given in flags.items()
        if given is not None
    }


def _unreviewed(workspace: Workspace) -> str:
    capped = workspace.HasField("max_unreviewed")
    return f"{workspace.unreviewed_count}{f' of {workspace.max_unreviewed}' * capped}"


def _describe_review_limit(workspace: Workspace) -> str:
    if not workspace.HasField("max_unreviewed"):
        return "has no cap on unreviewed tasks"
    return f"holds new worktrees back at {counted(workspace.max_unreviewed, 'unreviewed task')}"


def _workspaces(client: Client) -> list[Workspace]:
    found = pages(client.workspaces.ListWorkspaces, workspaces_pb2.ListWorkspacesRequest())
    return [workspace for page in found for workspace in page.workspaces]
