"""`project allow` and `project disallow`."""

import click

from shiftboss.scheduler.v1.workspaces_pb2 import EditProjectListsRequest, ProjectLists
from shiftboss_cli.actions.answering import answered_since, asking_tasks
from shiftboss_cli.actions.projects import find_project, short_directory
from shiftboss_cli.args.options import TEXT, F, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_common.errors import NotFound

_LONGEST_SHOWN = 100_000


def shown_command(line: str) -> str:
    return on_one_line(line, _LONGEST_SHOWN)


def _arguments(function: F) -> F:
    directory = click.option(
        "-C", "--directory", type=TEXT, default=".", metavar="PATH", help="Default: this project."
    )
    words = click.argument("words", metavar="COMMAND", type=TEXT, nargs=-1, required=True)
    return words(directory(function))


@subcommand("allow", 'shiftboss project allow "npm test"', 'shiftboss project allow "pytest *"')
@_arguments
@pass_client
def allow(client: Client, words: tuple[str, ...], directory: str) -> None:
    """Let the project's agents run a command without asking.

    It must match the whole command line. A last word of * stands for any further arguments.
    """
    line, before = _line(words), find_project(client, directory)
    asking = asking_tasks(client, before.id)
    request = EditProjectListsRequest(id=before.id, add=ProjectLists(allowed_commands=[line]))
    after = client.workspaces.EditProjectLists(request)
    if wants_json():
        print_json(after)
        return
    if line in before.allowed_commands:
        remark(f"Project {short_directory(after)} already allows that; nothing changed.")
        return
    remark(f"Project {short_directory(after)} now allows: {shown_command(line)}")
    if "*" in line.removesuffix(" *"):
        remark("Only a last word of * is a wildcard. Any other * matches a * and nothing else.")
    if released := answered_since(client, before.id, asking):
        remark(f"That answers {tasks_named([task.id for task in released])}.")


@subcommand("disallow", 'shiftboss project disallow "npm test"')
@_arguments
@pass_client
def disallow(client: Client, words: tuple[str, ...], directory: str) -> None:
    """Take a command, as `project show` lists it, off the allowed ones."""
    line, before = _line(words), find_project(client, directory)
    named = [other for other in before.allowed_commands if line in (other, shown_command(other))]
    if not named:
        raise NotFound(
            f'The list of project {short_directory(before)} does not hold "{on_one_line(line)}";'
            " `shiftboss project show` has what it does."
        )
    request = EditProjectListsRequest(id=before.id, remove=ProjectLists(allowed_commands=named))
    after = client.workspaces.EditProjectLists(request)
    if wants_json():
        print_json(after)
    else:
        remark(f"Project {short_directory(after)} no longer lists: {shown_command(line)}")


def _line(words: tuple[str, ...]) -> str:
    if len(words) > 1:  # The shell may have expanded a * into file names.
        raise click.UsageError('Put the whole command in quotes, as in "pytest *".')
    return words[0].strip(" \t\n")
