import contextlib
import shutil
import tempfile
from pathlib import Path

import click

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss_cli.actions.conversations import named_conversation, timeline
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render import markdown
from shiftboss_cli.render.output import print_json


@subcommand("export", "shiftboss export 12 -o fix.md", "shiftboss export 12 --format jsonl")
@click.argument("id", type=TEXT)
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "jsonl"]),
    help="Default: markdown, or jsonl with --json or a file that ends in .jsonl.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file, not to standard output.",
)
@pass_client
def command(client: Client, id: str, form: str | None, output: Path | None) -> None:
    """Write a whole conversation as Markdown or JSON Lines.

    ID is a task's, or a conversation's or its start. JSON Lines has one item to a line.
    """
    conversation = named_conversation(client, id)
    implied = wants_json() or (output is not None and output.suffix == ".jsonl")
    as_lines = form == "jsonl" if form else implied
    if output is None:
        _print(client, conversation, as_lines)
        return
    # Open the output file last, so that a broken connection leaves it unchanged.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as draft:
        with contextlib.redirect_stdout(draft):
            _print(client, conversation, as_lines)
        draft.seek(0)
        with output.open("w", encoding="utf-8") as file:
            shutil.copyfileobj(draft, file)


def _print(client: Client, conversation: Conversation, as_lines: bool) -> None:
    if not as_lines:
        click.echo(markdown.heading(conversation))
    for page in timeline(client, conversation.id):
        for item in page.items:
            if as_lines:
                print_json(item, one_line=True)
            else:
                click.echo(f"\n{markdown.section(item)}")
