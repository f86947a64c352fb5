from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import workspaces_pb2
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_cli.actions import projects
from shiftboss_cli.actions.allowing import allow, disallow, shown_command
from shiftboss_cli.args.options import (
    TEXT,
    command_group,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
)
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import print_facts, print_table
from shiftboss_client import Client
from shiftboss_common.contracts import values


@subcommand("list", "shiftboss project list")
@pass_client
def list_projects(client: Client) -> None:
    """List the projects."""
    found = projects.list_projects(client)
    if wants_json():
        print_json(workspaces_pb2.ListProjectsResponse(projects=found))
    elif not found:
        remark("No projects yet. A directory's first task makes one.")
    else:
        print_table(
            ["ID", "DIRECTORY", "WORKSPACE", "RUNNING", "LIMIT", "NEEDS"],
            [
                [
                    p.id,
                    projects.short_directory(p),
                    p.workspace,
                    str(p.running_count),
                    projects.limit_text(p),
                    _needs(p),
                ]
                for p in found
            ],
            cut=["DIRECTORY"],
            wrap="NEEDS",
        )


@subcommand("show", "shiftboss project show ~/code/app")
@click.argument("directory", type=TEXT, default=".")
@pass_client
def show(client: Client, directory: str) -> None:
    """Show the project of a directory, by default this one."""
    project = projects.find_project(client, directory)
    if wants_json():
        print_json(project)
        return
    overruled = ", ".join(project.file_needs) if project.needs else ""
    print_facts(
        {
            "Project": project.id,
            "Directory": project.directory,
            "Workspace": project.workspace,
            "Running": str(project.running_count),
            "Limit": projects.limit_text(project),
            "Needs": _needs(project) or "nothing",
            "Overruled": overruled and f"{overruled} (from .shiftboss.toml)",
            "Base": _base(project) if project.repository else "",
            "Check": _check(project),
            "Follows": "its tasks' pull requests" * project.follow,
            "Allowed": "\n".join(map(shown_command, project.allowed_commands)) or "no command",
            "Hosts": "\n".join(project.allowed_hosts),
            "May read": "\n".join(project.allowed_read_paths),
            "May write": "\n".join(project.allowed_write_paths),
        }
    )


@subcommand(
    "set",
    "shiftboss project set --max-running 1",
    'shiftboss project set --base main --check "make test"',
    "shiftboss project set ~/code/app --needs docker --workspace client-a",
)
@click.argument("directory", type=TEXT, default=".")
@projects.limit_option
@click.option(
    "--needs",
    type=TEXT,
    multiple=True,
    metavar="NAME,...|none",
    help="What all its tasks need. It overrules .shiftboss.toml, and none goes back to that.",
)
@click.option("-w", "--workspace", type=TEXT, metavar="NAME", help="Where its new tasks count.")
@click.option(
    "--base",
    type=TEXT,
    metavar="BRANCH|none",
    help="What its new tasks start from. It overrules .shiftboss.toml, as --needs does.",
)
@click.option(
    "--check",
    type=TEXT,
    metavar="COMMAND|none",
    help="What its agents' work must pass. It overrules .shiftboss.toml too.",
)
@click.option(
    "--follow/--no-follow",
    default=None,
    help="Whether its new pull requests are followed. That costs turns, and posts in your name.",
)
@pass_client
def set_project(
    client: Client,
    /,
    directory: str,
    max_running: str | None,
    needs: tuple[str, ...],
    workspace: str | None,
    follow: bool | None,
    **defaults: str | None,
) -> None:
    """Change the project of a directory, by default this one."""
    fields: dict[str, Any] = {}
    if max_running is not None:
        fields["max_running"] = projects.limit_of(max_running)
    if needs:
        fields["needs"] = read_flag("--needs", values.names, needs)
    if workspace is not None:
        fields["workspace"] = workspace
    if follow is not None:
        fields["follow"] = follow
    for name, given in defaults.items():
        if given is not None:
            fields[name] = read_flag(f"--{name}", _unless_none, given)
    if not fields:
        raise click.UsageError(
            "Say what to change: --max-running, --needs, --workspace, --base, --check or --follow."
        )
    before = projects.find_project(client, directory)
    after = client.workspaces.UpdateProject(
        workspaces_pb2.UpdateProjectRequest(
            project=Project(id=before.id, **fields), update_mask=FieldMask(paths=fields)
        )
    )
    if wants_json():
        print_json(after)
        return
    changes = []
    if projects.limit_text(before) != projects.limit_text(after):
        changes.append(f"now {projects.describe_limit(after)}")
    if before.needs != after.needs:
        changes.append(f"now needs {_needs(after) or 'nothing'}")
    if before.workspace != after.workspace:
        changes.append(f"now puts its new tasks in workspace {after.workspace}")
    if before.base != after.base:
        changes.append(f"now starts its new tasks from {_base(after)}")
    if before.check != after.check:
        changes.append(f"now has the check: {_check(after)}")
    if before.follow != after.follow:
        changes.append(f"{'now follows' if after.follow else 'does not follow'} new pull requests")
    for change in changes or ["is already like that; nothing changed"]:
        remark(f"Project {projects.short_directory(after)} {change}.")


command = command_group(
    "project",
    "Set a repository's limit, needs, base and check, and what it allows.",
    set_project,
    allow,
    disallow,
    show,
    list_projects,
)


def _unless_none(given: str) -> str:
    if not given.strip():
        raise ValueError(f"it is empty; write {values.NONE} to take it back")
    return "" if given.strip().lower() == values.NONE else given.strip()


def _base(project: Project) -> str:
    return _with_source(project.base, project.file_base) or "the branch that is checked out"


def _check(project: Project) -> str:
    return _with_source(project.check, project.file_check) or values.NONE


def _with_source(by_hand: str, from_file: str) -> str:
    if by_hand and from_file:
        return f"{by_hand} (set by hand, over {from_file} from .shiftboss.toml)"
    if by_hand:
        return f"{by_hand} (set by hand)"
    return from_file and f"{from_file} (from .shiftboss.toml)"


def _needs(project: Project) -> str:
    if project.needs_source == workspaces_pb2.NEEDS_SOURCE_MANUAL:
        return f"{', '.join(project.needs)} (set by hand)"
    if project.needs_source == workspaces_pb2.NEEDS_SOURCE_FILE:
        return f"{', '.join(project.file_needs)} (from .shiftboss.toml)"
    return ""
