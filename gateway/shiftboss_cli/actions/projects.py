"""Helpers for the commands about workspaces, projects and accounts."""

import os

import click
import grpc

from shiftboss.scheduler.v1 import workspaces_pb2
from shiftboss.scheduler.v1.agents_pb2 import Account
from shiftboss.scheduler.v1.workspaces_pb2 import Project, Workspace
from shiftboss_cli.args.options import TEXT, F, read_flag
from shiftboss_client import Client
from shiftboss_client.outages import is_outage
from shiftboss_client.paging import pages
from shiftboss_common.contracts import values
from shiftboss_common.text.plain import counted


def limit_option(function: F) -> F:
    return click.option(
        "--max-running",
        type=TEXT,
        metavar="N|none",
        help="How many of its tasks may run at once. 0 holds them all.",
    )(function)


def limit_of(given: str | None) -> int | None:
    return None if given is None else read_flag("--max-running", values.limit, given)


def limit_text(group: Workspace | Project | Account) -> str:
    return str(group.max_running) if group.HasField("max_running") else values.NONE


def describe_limit(group: Workspace | Project | Account) -> str:
    """Return "runs at most 2 tasks at once", with a note if more than that are running."""
    if not group.HasField("max_running"):
        return "has no limit"
    most, running = group.max_running, group.running_count
    text = f"runs at most {counted(most, 'task')} at once" if most else "starts no task"
    return f"{text}; what runs now ({running}) goes on" if running > most else text


def short_directory(project: Project) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    inside = home and f"{project.directory}/".startswith(f"{home}/")
    return "~" + project.directory.removeprefix(home) if inside else project.directory


def list_projects(client: Client) -> list[Project]:
    request = workspaces_pb2.ListProjectsRequest()
    return [p for page in pages(client.workspaces.ListProjects, request) for p in page.projects]


def find_project(client: Client, given: str) -> Project:
    """Return the project that a directory is in, or the one with this id."""
    if given.isdecimal() and not os.path.isdir(given):  # noqa: PTH112 - Path.is_dir can raise.
        return client.workspaces.GetProject(workspaces_pb2.GetProjectRequest(id=given))
    directory = read_flag("DIRECTORY", values.directory, given)
    request = workspaces_pb2.OpenProjectRequest(directory=directory, machine=client.machine_name)
    try:
        return client.workspaces.OpenProject(request)
    except grpc.RpcError as error:
        # OpenProject needs an owner's token, a runner, and a directory that still exists. Without
        # those, look among the known projects.
        known = [] if is_outage(error) else list_projects(client)
        here = (p for p in known if p.machine == request.machine or not request.machine)
        if project := next((p for p in here if p.directory == directory), None):
            return project
        raise
