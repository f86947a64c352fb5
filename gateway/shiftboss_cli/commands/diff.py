import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import click

from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest, TaskDiff
from shiftboss_cli.actions.reviewing import ERRAND_SECONDS
from shiftboss_cli.actions.work import diff_size
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import print_json, remark, styled
from shiftboss_cli.render.patches import Part, files_of, parts_of
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_common.text.verbatim import spelled_out

_STYLES: dict[Part, dict[str, Any]] = {
    Part.HEADER: {"bold": True},
    Part.HUNK: {"fg": "cyan"},
    Part.ADDED: {"fg": "green"},
    Part.REMOVED: {"fg": "red"},
    Part.CONTEXT: {},
}


@subcommand("diff", "shiftboss diff 3", "shiftboss diff 3 --stat", "shiftboss diff 3 | git apply")
@click.argument("id", type=TEXT)
@click.option("--stat", is_flag=True, help="List the files, with the lines added and removed.")
@pass_client
def command(client: Client, id: str, stat: bool) -> None:
    """Show all of a task's work, a running one's too.

    A pipe gets the patch as it is. A terminal gets it in colour, through your PAGER, with
    invisible characters spelled out.
    """
    pages = _pages(client, id)
    first = next(pages)
    patch = chain([first.patch], (page.patch for page in pages))
    if wants_json():
        print_json(TaskDiff(patch="" if stat else "".join(patch), changes=first.changes))
    elif not (first.patch or first.next_page_token):
        remark(f"Task {id} has changed nothing.")
    elif stat:
        _print_files(patch)
        click.echo(diff_size(first.changes))
    elif sys.stdout.isatty():
        os.environ.setdefault("LESS", "FRX")  # As git has it: colours, and no paging of one screen.
        click.echo_via_pager(
            styled(spelled_out(line), **_STYLES[part]) + "\n" for part, line in parts_of(patch)
        )
    else:
        # As bytes, since neither the locale nor click may change any of it.
        sys.stdout.buffer.writelines(text.encode() for text in patch)
        sys.stdout.buffer.flush()


def _pages(client: Client, id: str) -> Iterator[TaskDiff]:
    request = GetDiffRequest(id=id)
    while True:
        yield (page := client.reviews.GetDiff(request, timeout=ERRAND_SECONDS))
        if not page.next_page_token:
            return
        request = GetDiffRequest(id=id, page_token=page.next_page_token)


def _print_files(patch: Iterable[str]) -> None:
    rows: list[list[str | Cell]] = [
        [
            Cell(f"+{file.added:,}", "green"),
            Cell(f"-{file.removed:,}", "red"),
            spelled_out(f"{file.path} ({file.note})" if file.note else file.path),
        ]
        for file in files_of(patch)
    ]
    print_table(["ADDED", "REMOVED", "FILE"], rows, wrap="FILE", right=["ADDED", "REMOVED"])
