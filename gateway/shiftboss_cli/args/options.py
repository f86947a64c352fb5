"""Shared click options, parameter types and decorators for commands."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_VIEWER
from shiftboss_cli.render.output import full_stop
from shiftboss_client import Client
from shiftboss_common.rpc.remote import DEFAULT_PORT, Address
from shiftboss_common.text.plain import plain

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
_JSON = "shiftboss.json"
_SYNONYMS = (("list", "ls"), ("delete", "remove", "rm"))

pass_client = click.make_pass_decorator(Client, ensure=True)


def _note_json(ctx: click.Context, _option: click.Parameter, given: bool) -> None:
    if given:
        ctx.meta[_JSON] = True


def json_option(function: F) -> F:
    return click.option(
        "--json",
        is_flag=True,
        expose_value=False,
        callback=_note_json,
        help="Print the response as protobuf JSON.",
    )(function)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(_JSON))


def subcommand(name: str, *examples: str) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command that takes --json, and whose help ends with these command lines."""
    epilog = "\b\nExample:\n" + "\n".join(f"  {line}" for line in examples)
    return lambda function: json_option(click.command(name, epilog=epilog)(function))


class _Verbs(click.Group):
    """A command group that accepts synonyms: list and ls; delete, remove and rm."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        alike = next((words for words in _SYNONYMS if cmd_name in words), ())
        return next(filter(None, map(self.commands.get, (cmd_name, *alike))), None)


def command_group(
    name: str, summary: str, *commands: click.Command, default: click.Command | None = None
) -> click.Command:
    """Make a command with subcommands, whose help ends with the example of the first."""

    def run_default() -> None:
        ctx = click.get_current_context()
        if default and not ctx.invoked_subcommand:
            ctx.invoke(default)

    group = _Verbs(
        name,
        commands=commands,
        help=summary,
        epilog=commands[0].epilog,
        callback=run_default,
        invoke_without_command=default is not None,
    )
    return json_option(group)


def read_flag(name: str, read: Callable[[Any], T], given: object) -> T:
    """Parse a flag's value with `read`, and turn a ValueError into a usage error."""
    try:
        return read(given)
    except ValueError as error:
        raise click.BadParameter(plain(full_stop(error)), param_hint=f"'{name}'") from None


class _Text(click.ParamType[str]):
    """A string argument that must be valid Unicode, because protobuf strings require that."""

    name = "text"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            value.encode()
        except UnicodeEncodeError:
            self.fail("it is not valid UTF-8; check the encoding of your terminal.", param, ctx)
        return value


def listen_option(function: F) -> F:
    def check(_ctx: click.Context, _option: click.Parameter, given: str | None) -> str | None:
        return None if given is None else str(read_flag("--listen", Address.parse, given))

    return click.option(
        "--listen",
        metavar="ADDRESS",
        callback=check,
        help=f"Also serve other machines, with TLS, at HOST[:PORT]. Default port: {DEFAULT_PORT}.",
    )(function)


def workspace_option(function: F) -> F:
    """Add --workspace, for a command that acts on one workspace."""
    return click.option(
        *("-w", "--workspace"),
        type=TEXT,
        default="default",
        metavar="NAME",
        help="The workspace, if not `default`.",
    )(function)


ROLES = {"owner": ROLE_OWNER, "viewer": ROLE_VIEWER}
TEXT = _Text()
PORT = click.IntRange(0, 65_535)
