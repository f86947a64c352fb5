"""`project allow` and `project disallow`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from shiftboss.scheduler.v1.workspaces_pb2 import EditProjectListsRequest, Project, ProjectLists
from shiftboss_cli.actions.answering import answered_since, asking_tasks
from shiftboss_cli.actions.projects import find_project, short_directory
from shiftboss_cli.args.options import TEXT, F, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_client import Client
from shiftboss_common.contracts import hosts
from shiftboss_common.errors import NotFound

_LONGEST_SHOWN = 100_000
_LABELS = {
    "allowed_commands": "",
    "allowed_hosts": "connecting to ",
    "allowed_read_paths": "reading ",
    "allowed_write_paths": "writing ",
}


def shown_command(line: str) -> str:
    return on_one_line(line, _LONGEST_SHOWN)


def _arguments(function: F) -> F:
    function = click.option(
        "-C", "--directory", type=TEXT, default=".", metavar="PATH", help="Default: this project."
    )(function)
    for flag, metavar, help in (
        ("--write", "PATH", "A file or folder that sandboxed tasks may read and write."),
        ("--read", "PATH", "A file, folder or socket that sandboxed tasks may read."),
        ("--host", "NAME[:PORT]", "A host that sandboxed tasks may connect to, or *.DOMAIN."),
    ):
        function = click.option(flag, type=TEXT, multiple=True, metavar=metavar, help=help)(
            function
        )
    return click.argument("words", metavar="[COMMAND]", type=TEXT, nargs=-1)(function)


@subcommand(
    "allow",
    'shiftboss project allow "npm test"',
    'shiftboss project allow "pytest *"',
    "shiftboss project allow --host example.com --host localhost:5432 --read /data",
)
@_arguments
@pass_client
def allow(client: Client, /, directory: str, **given: tuple[str, ...]) -> None:
    """Allow the project's tasks a command, a host or a path.

    An allowed command runs unasked. It must match the whole command line, and a last word of *
    stands for any further arguments. Hosts and paths are for sandboxed tasks. A path that starts
    with a quoted ~/ is in the home folder of whichever machine runs the task.
    """
    wanted, before = _lists(**given), find_project(client, directory)
    asking = asking_tasks(client, before.id)
    after = client.workspaces.EditProjectLists(EditProjectListsRequest(id=before.id, add=wanted))
    if wants_json():
        print_json(after)
        return
    if not (added := list(_only_in(after, before))):
        remark(f"Project {short_directory(after)} already allows that; nothing changed.")
        return
    for entry in added:
        remark(f"Project {short_directory(after)} now allows: {entry}")
    if any("*" in line.removesuffix(" *") for line in wanted.allowed_commands):
        remark("Only a last word of * is a wildcard. Any other * matches a * and nothing else.")
    if wanted.allowed_read_paths or wanted.allowed_write_paths:
        remark("A task that is running gets new paths at its next run.")
    if released := answered_since(client, before.id, asking):
        remark(f"That answers {tasks_named([task.id for task in released])}.")


@subcommand(
    "disallow",
    'shiftboss project disallow "npm test"',
    "shiftboss project disallow --host example.com",
)
@_arguments
@pass_client
def disallow(client: Client, /, directory: str, **given: tuple[str, ...]) -> None:
    """Take a command, a host or a path, as `project show` lists it, off the allowed ones."""
    named, before = _lists(**given), find_project(client, directory)
    for name in _LABELS:
        entries = getattr(named, name)
        entries[:] = [match for entry in entries for match in _listed(before, name, entry)]
    after = client.workspaces.EditProjectLists(EditProjectListsRequest(id=before.id, remove=named))
    if wants_json():
        print_json(after)
        return
    for entry in _only_in(named, after):
        remark(f"Project {short_directory(after)} no longer lists: {entry}")
    if named.allowed_hosts or named.allowed_read_paths or named.allowed_write_paths:
        remark("A task that is running keeps its hosts and paths until its run ends.")


def _lists(
    words: Sequence[str], host: Sequence[str], read: Sequence[str], write: Sequence[str]
) -> ProjectLists:
    if not (words or host or read or write):
        raise click.UsageError("Give a command, or --host, --read or --write.")
    if words and (host or read or write):
        # A second path, or what the shell made of a *, would be taken for a command.
        raise click.UsageError(
            "Give a command alone, or a --host, --read or --write before each host or path."
        )
    if len(words) > 1:  # The shell may have expanded a * into file names.
        raise click.UsageError('Put the whole command in quotes, as in "pytest *".')
    return ProjectLists(
        allowed_commands=[line.strip(" \t\n") for line in words],
        allowed_hosts=[str(hosts.parse(name.strip())) for name in host],
        allowed_read_paths=map(_path, read),
        allowed_write_paths=map(_path, write),
    )


def _path(given: str) -> str:
    if not given:
        raise click.UsageError("The path is empty; write . for this directory.")
    if given == "~" or given.startswith("~/"):
        return given.rstrip("/")
    path = os.path.abspath(given)  # noqa: PTH100 - A link is resolved on the task's machine.
    # The shell expands a bare ~, and the server could not tell that this is the whole home folder.
    return "~" if Path(path) == Path.home() else path


def _listed(project: Project, name: str, entry: str) -> list[str]:
    if found := [one for one in getattr(project, name) if entry in (one, shown_command(one))]:
        return found
    raise NotFound(
        f'The list of project {short_directory(project)} does not hold "{on_one_line(entry)}";'
        " `shiftboss project show` has what it does."
    )


def _only_in(one: Project | ProjectLists, other: Project) -> Iterator[str]:
    for name, label in _LABELS.items():
        for entry in getattr(one, name):
            if entry not in getattr(other, name):
                yield label + shown_command(entry)
