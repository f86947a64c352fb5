"""`project allow` and `project disallow`."""

from collections.abc import Iterable

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.workspaces_pb2 import Project, UpdateProjectRequest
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
    after = _save(client, before, [*before.allowed_commands, line])
    if wants_json():
        print_json(after)
        return
    if line in before.allowed_commands:
        remark(f"Project {short_directory(after)} already allows that; nothing changed.")
        return
    remark(f"Project {short_directory(after)} now allows: {shown_command(line)}")
    if released := answered_since(client, before.id, asking):
        remark(f"That answers {tasks_named([task.id for task in released])}.")


@subcommand("disallow", 'shiftboss project disallow "npm test"')
@_arguments
@pass_client
def disallow(client: Client, words: tuple[str, ...], directory: str) -> None:
    """Take a command, as `project show` lists it, off the allowed ones."""
    line, before = _line(words), find_project(client, directory)
    kept = [other for other in before.allowed_commands if line not in (other, shown_command(other))]
    if len(kept) == len(before.allowed_commands):
        raise NotFound(
            f'The list of project {short_directory(before)} does not hold "{on_one_line(line)}";'
            " `shiftboss project show` has what it does."
        )
    after = _save(client, before, kept)
    if wants_json():
        print_json(after)
    else:
        remark(f"Project {short_directory(after)} no longer lists: {shown_command(line)}")


def _line(words: tuple[str, ...]) -> str:
    if len(words) > 1:  # The shell may have expanded a * into file names.
        raise click.UsageError('Put the whole command in quotes, as in "pytest *".')
    return words[0].strip(" \t\n")


def _save(client: Client, project: Project, commands: Iterable[str]) -> Project:
    return client.workspaces.UpdateProject(
        UpdateProjectRequest(
            project=Project(id=project.id, allowed_commands=commands),
            update_mask=FieldMask(paths=["allowed_commands"]),
        )
    )
