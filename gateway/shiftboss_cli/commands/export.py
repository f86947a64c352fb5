import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import click

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss_cli.actions.artifacts import artifact_at, content_of, save_in
from shiftboss_cli.actions.conversations import named_conversation
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render import markdown
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_client.items import timeline
from shiftboss_common.contracts.artifacts import describe, file_name, is_stored
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import counted

_DASH = Path("-")


@subcommand(
    "export",
    "shiftboss export 12 -o fix.md",
    "shiftboss export 12 --format jsonl",
    "shiftboss export 12 --file 7",
)
@click.argument("id", type=TEXT)
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "jsonl"]),
    help="Default: markdown, or jsonl with --json or a file that ends in .jsonl.",
)
@click.option(
    "--file",
    "seq",
    type=click.IntRange(1, sys.maxsize),
    metavar="SEQ",
    help="Save only this picture or file, whose number `logs` shows.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write to this file. A dash is standard output, the default except with --file.",
)
@pass_client
def command(
    client: Client, id: str, form: str | None, seq: int | None, output: Path | None
) -> None:
    """Write a whole conversation as Markdown or JSON Lines.

    ID is a task's, or a conversation's or its start. JSON Lines has one item to a line. With
    `-o fix.md`, the conversation's pictures and files go in the folder fix.md.files.
    """
    if seq and form:
        raise click.UsageError("--file and --format exclude each other; give only one.")
    conversation = named_conversation(client, id)
    if seq:
        _save_one(client, conversation, seq, output)
        return
    implied = wants_json() or (output is not None and output.suffix == ".jsonl")
    as_lines = form == "jsonl" if form else implied
    if output is None or output == _DASH:
        _print(client, conversation, as_lines, None)
        return
    is_device = output.exists() and not output.is_file()
    folder = None if is_device else Path(f"{output.resolve()}.files")
    # Open the output file last, so that a broken connection leaves it unchanged.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as draft:
        with contextlib.redirect_stdout(draft):
            _print(client, conversation, as_lines, folder)
        draft.seek(0)
        with output.open("w", encoding="utf-8") as file:
            shutil.copyfileobj(draft, file)


def _print(client: Client, conversation: Conversation, as_lines: bool, folder: Path | None) -> None:
    """Print a conversation, and save its files in the folder if there is one."""
    if not as_lines:
        click.echo(markdown.heading(conversation))
    files = 0
    for page in timeline(client, conversation.id):
        for item in page.items:
            saved_as = ""
            files += is_stored(item.artifact)
            if folder and is_stored(item.artifact):
                saved_as = f"{folder.name}/{save_in(folder, client, conversation, item).name}"
            if as_lines:
                print_json(item, one_line=True)
            else:
                click.echo(f"\n{markdown.section(item, saved_as)}")
    if files and folder:
        remark(f"Saved {counted(files, 'file')} in {folder}.")
    elif files:
        remark(f"This leaves out the content of {counted(files, 'file')}; -o FILE saves that too.")


def _save_one(client: Client, conversation: Conversation, seq: int, output: Path | None) -> None:
    # An agent's bytes must not reach a terminal, which would obey their escape sequences.
    if output == _DASH and (sys.stdout.isatty() or wants_json()):
        raise click.UsageError("A dash writes the file itself; pipe it on, or name a file.")
    item = artifact_at(client, conversation, seq)
    content = content_of(client, conversation, item)
    if output == _DASH:
        click.echo(content, nl=False)
        return
    path = output or Path(file_name(item))
    try:
        with path.open("wb" if output else "xb") as file:
            file.write(content)
    except FileExistsError:
        raise FailedPrecondition(f"{path} exists already; name a file with -o.") from None
    remark(f"Saved {path} ({describe(item.artifact)}).")
    if wants_json():
        print_json(item)
