import click

from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand
from shiftboss_client import Client
from shiftboss_common.contracts import values
from shiftboss_common.text.units import parse_duration


@subcommand(
    "init",
    "shiftboss init",
    "shiftboss init ~/code/shop --dry-run",
    'shiftboss init --yes --check "make test"',
)
@click.argument("directory", default=".")
@click.option("--set-up", type=TEXT, metavar="COMMAND", help="Use this set-up command.")
@click.option("--check", type=TEXT, metavar="COMMAND", help="Use this check.")
@click.option(
    "--timeout",
    metavar="DURATION",
    default="15m",
    show_default=True,
    help="How long each command may take.",
)
@click.option("-y", "--yes", is_flag=True, help="Try the commands without asking.")
@click.option("--dry-run", is_flag=True, help="Print the first proposal; run and write nothing.")
@pass_client
def command(
    client: Client,
    directory: str,
    set_up: str | None,
    check: str | None,
    timeout: str,
    yes: bool,
    dry_run: bool,
) -> None:
    """Find a project's set-up and check, and write its .shiftboss.toml.

    It knows uv, pip, Poetry, npm, pnpm, yarn, Bun, Cargo, Go and make. It tries its proposals in a
    scratch worktree, and writes the ones that pass. Settings that the file has already are kept,
    unless a flag replaces them. Shiftboss need not be up.
    The exit status is 1 if some part of the project has no proposal that passes.
    """
    from shiftboss_cli.actions.initialising import Request, initialise

    request = Request(
        directory=read_flag("DIRECTORY", values.directory, directory),
        set_up=set_up,
        check=check,
        seconds=read_flag("--timeout", _seconds, timeout),
        yes=yes,
        dry_run=dry_run,
    )
    if not initialise(client, request):
        raise click.exceptions.Exit(1)


def _seconds(text: str) -> float:
    if not (seconds := parse_duration(text).total_seconds()):
        raise ValueError("it must be more than 0")
    return seconds
