import json

import click
from click.shell_completion import get_completion_class

from shiftboss_cli.args.options import subcommand, wants_json


@subcommand(
    "completion",
    "shiftboss completion bash >> ~/.bashrc",
    "shiftboss completion fish > ~/.config/fish/completions/shiftboss.fish",
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell."""
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(ctx.find_root().command, {}, "shiftboss", "_SHIFTBOSS_COMPLETE").source()
    click.echo(json.dumps({"script": script}) if wants_json() else script)
