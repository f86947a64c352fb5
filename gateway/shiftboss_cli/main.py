"""The `shiftboss` command: finds the subcommand, and turns its errors into one sentence."""

import errno
import importlib
import sys
from typing import Any

import click
import grpc

from shiftboss_cli.args.options import json_option
from shiftboss_cli.render.errors import explain_locally
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.retries import OutcomeUnknown
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.text.plain import plain, suggestion

_SECTIONS = {
    "Start here": (
        *("setup", "init", "up", "run", "ps"),
        *("logs", "approve", "review", "merge", "open"),
    ),
    "Watching and steering tasks": ("show", "wait", "send", "messages", "deny", "attach"),
    "Changing the queue": ("edit", "priority", "pause", "resume", "retry", "cancel", "board"),
    "Reading and trying the work": ("diff", "compare", "comment", "path", "exec", "rewind"),
    "Landing it, or not": ("merges", "revert", "pr", "unfollow", "archive", "unarchive", "delete"),
    "Recurring work and issues": ("schedule", "template", "source", "forge"),
    "Projects, limits and cost": ("project", "workspace", "account", "usage", "settings"),
    "Conversations": ("find", "import", "export", "conversation"),
    "Orchestration": ("orchestrator", "rule", "passkey", "mcp"),
    "Desktops": ("desktop",),
    "Machines": ("machines", "load", "invite", "join", "leave", "drain", "undrain", "move"),
    "Running Shiftboss": ("demo", "doctor", "down", "restart", "service", "serve", "notify"),
    "Storage": ("gc", "backup", "restore"),
    "Access and scripts": ("token", "login", "logout", "protos", "completion"),
}


class _Commands(click.Group):
    """Imports only the command that was asked for, so that quick ones start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"shiftboss_cli.commands.{cmd_name}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if not (args[0] in names or args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(plain(f'There is no command "{args[0]}"; {suggestion(args[0], names)}'))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, c.get_short_help_str(70)) for name, c in commands.items() if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        client = ctx.obj = ctx.obj or Client(notify=remark)
        try:
            return super().invoke(ctx)
        except grpc.RpcError as error:
            raise click.ClickException(plain(client.explain(error))) from None
        except BrokenPipeError:
            raise  # The reader closed the pipe, as `head` does; click exits quietly.
        except OutcomeUnknown as error:
            click.echo(f"Error: {plain(str(error))}", err=True)
            ctx.exit(3)  # A distinct status, so that scripts do not retry it like a refusal.
        except (ShiftbossError, OSError) as error:
            raise click.ClickException(plain(explain_locally(error))) from None


@click.group(
    "shiftboss",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n"
    "  shiftboss up -d\n"
    '  shiftboss run -a codex "make the failing test pass"\n'
    "  shiftboss logs -f 1\n"
    "  shiftboss review",
)
@click.version_option(package_name="shiftboss")
@json_option
def cli() -> None:
    """Run a queue of coding agents on your own machines."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # Stored text can hold characters that this terminal's encoding lacks.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        cli(prog_name="shiftboss")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        sys.exit(1)  # Not even the error could be written.
