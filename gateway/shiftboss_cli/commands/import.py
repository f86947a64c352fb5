import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.chat.v1.imports_pb2 import ImportReport, ImportSettings, UpdateImportSettingsRequest
from shiftboss.chat.v1.imports_pb2_grpc import ImportServiceStub
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_common.errors import InvalidArgument, NotFound
from shiftboss_common.text.plain import counted, encodable, listing

if TYPE_CHECKING:
    from shiftboss_chat.histories.importer import Importer, Progress

_MAX_PRINTED_SKIPS = 50
_MAX_NAMED_PATHS = 3


@subcommand(
    "import",
    "shiftboss import",
    "shiftboss import ~/backup/.claude/projects session.json",
    "shiftboss import --keep-up",
)
@click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")
@click.option(
    "--keep-up/--no-keep-up",
    default=None,
    help="Have every runner go on importing its machine's histories, or stop that.",
)
@pass_client
def command(client: Client, paths: tuple[str, ...], keep_up: bool | None) -> None:
    """Import agents' histories, so that `find` searches them too.

    With no PATH, it looks where Claude Code, Codex, Gemini CLI and OpenCode keep theirs. It
    changes no file, and importing again adds only what is new.
    """
    if "" in paths:
        raise click.UsageError("A PATH is empty; name a file or a folder.")
    importer = None
    if paths or keep_up is not False:
        importer = _import(client, [Path(path) for path in paths])
    if keep_up is not None:
        _set_keep_up(client, keep_up)
    if wants_json():
        print_json(importer.tally.report() if importer else ImportReport())
    elif importer:
        _print(importer.tally.report(), found_any=bool(importer.tally.histories), named=bool(paths))
    if importer and paths:
        _check_named(importer)


def _import(client: Client, paths: list[Path]) -> "Importer":
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_chat.histories.formats.places import all_places
    from shiftboss_cli.actions.attach_sessions import deliver_abandoned
    from shiftboss_cli.actions.importing import importer_for

    deliver_abandoned(client)
    with _progress_line() as show:
        importer = importer_for(client, show)
        try:
            importer.run(paths or all_places(os.environ, client.home))
        except KeyboardInterrupt:
            client.retrier.stop()  # Otherwise the thread that sends batches would delay the exit.
            raise
    return importer


def _set_keep_up(client: Client, keep_up: bool) -> None:
    ImportServiceStub(client.channel("chat")).UpdateImportSettings(
        UpdateImportSettingsRequest(
            import_settings=ImportSettings(keep_up=keep_up),
            update_mask=FieldMask(paths=["keep_up"]),
        )
    )
    remark(
        "Every runner now keeps importing its machine's histories."
        if keep_up
        else "Runners no longer import histories by themselves."
    )


@contextlib.contextmanager
def _progress_line() -> Iterator[Callable[["Progress"], None]]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True, force_terminal=sys.stderr.isatty())
    bar = bars.Progress(console=console, transient=True, disable=not console.is_interactive)
    id = bar.add_task("Importing")

    def draw(progress: "Progress") -> None:
        doing = "Indexing" if progress.indexing else "Importing"
        text = f"{doing} {counted(progress.items, 'item')}"
        bar.update(id, description=text, completed=progress.done_bytes, total=progress.total_bytes)

    with bar:
        yield draw


def _print(report: ImportReport, *, found_any: bool, named: bool) -> None:
    for skip in report.skipped[:_MAX_PRINTED_SKIPS]:
        place = f"{skip.path}:{skip.line}" if skip.line else skip.path
        remark(f"{place}: {skip.reason}".replace("\n", " "))
    if (more := len(report.skipped) - _MAX_PRINTED_SKIPS) > 0:
        remark(f"{more:,} more of these are not shown; --json lists all.")
    if report.conversations:
        conversations = counted(report.conversations, "conversation")
        click.echo(f"Imported {counted(report.items, 'item')} in {conversations}.")
    elif found_any:
        click.echo("Nothing new to import.")
    elif not named:
        click.echo("Found no history in the usual places; name a file or a folder to import.")


def _check_named(importer: "Importer") -> None:
    if missing := [encodable(str(path)) for path in importer.missing]:
        more = len(missing) - _MAX_NAMED_PATHS
        names = missing[:_MAX_NAMED_PATHS] + ([f"{more:,} more"] if more > 0 else [])
        raise NotFound(f"Cannot find {listing(names)}; check the spelling.")
    if not importer.tally.histories:
        raise InvalidArgument(
            "Found no history to import; name files or folders of Claude Code, Codex, Gemini CLI"
            " or OpenCode."
        )
