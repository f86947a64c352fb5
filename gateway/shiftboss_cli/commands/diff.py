import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import click

from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest, TaskDiff
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.merging import places_in_queue
from shiftboss_cli.actions.reviewing import REPO_OPERATION_SECONDS
from shiftboss_cli.actions.tasks import get_task
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.merges import merge_facts, short_commit
from shiftboss_cli.render.output import print_json, remark, styled
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_cli.render.work import diff_size, has_uncommitted_files
from shiftboss_common.contracts.task_states import ENDED, is_merged
from shiftboss_common.git.diff_parser import FileDiff, LineKind, parse_files, parse_lines
from shiftboss_common.text.verbatim import escape_invisible

_STYLES: dict[LineKind, dict[str, Any]] = {
    LineKind.FILE_HEADER: {"bold": True},
    LineKind.HUNK_HEADER: {"fg": "cyan"},
    LineKind.ADDED: {"fg": "green"},
    LineKind.REMOVED: {"fg": "red"},
    LineKind.CONTEXT: {},
}


@subcommand("diff", "shiftboss diff 3", "shiftboss diff 3 --stat", "shiftboss diff 3 | git apply")
@click.argument("id", type=TEXT)
@click.option("--stat", is_flag=True, help="List the files, with the lines added and removed.")
@pass_client
def command(client: Client, id: str, stat: bool) -> None:
    """Show all of a task's work, a running one's too.

    A pipe gets the patch as it is. A terminal gets it in colour, through your PAGER, with
    invisible characters spelled out. Standard error names the tasks that a merge would bring along,
    whose work is not in the patch, and the commit for `merge --commit`.
    """
    pages = _pages(client, id)
    first = next(pages)
    patch = chain([first.patch], (page.patch for page in pages))
    if wants_json():
        first.patch, first.next_page_token = "" if stat else "".join(patch), ""
        print_json(first)
        return
    if not (first.patch or first.next_page_token):
        wrote = has_uncommitted_files(first.changes)
        remark(f"Task {id} has {'written only uncommitted files' if wrote else 'changed nothing'}.")
    elif stat:
        _print_files(patch)
        click.echo(diff_size(first.changes))
    elif sys.stdout.isatty():
        # Git's default: keep colours, and do not page output that fits on one screen.
        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager(
            styled(escape_invisible(line), **_STYLES[kind]) + "\n"
            for kind, line in parse_lines(patch)
        )
    else:
        # Written as bytes, so that neither the locale nor click alters the patch.
        sys.stdout.buffer.writelines(text.encode() for text in patch)
        sys.stdout.buffer.flush()
    _report_merge_facts(client, get_task(client, id), first)


def _report_merge_facts(client: Client, task: Task, diff: TaskDiff) -> None:
    # The diff's are the newer, as for a task that is running.
    task.changes.ignored_paths[:] = diff.changes.ignored_paths
    task.changes.left_out_paths[:] = diff.changes.left_out_paths
    place = places_in_queue(client, [task]).get(task.id, "")
    for label, fact in merge_facts(task, diff.predecessors, place).items():
        if fact.text:
            remark(f"{label}: {fact.text}")
    if diff.commit and diff.changes.file_count and task.state in ENDED and not is_merged(task):
        commit = short_commit(diff.commit)
        remark(f"To merge exactly this: shiftboss merge {task.id} --commit {commit}")


def _pages(client: Client, id: str) -> Iterator[TaskDiff]:
    request = GetDiffRequest(id=id)
    while True:
        yield (page := client.reviews.GetDiff(request, timeout=REPO_OPERATION_SECONDS))
        if not page.next_page_token:
            return
        request = GetDiffRequest(id=id, page_token=page.next_page_token)


def _print_files(patch: Iterable[str]) -> None:
    rows: list[list[str | Cell]] = [
        [
            Cell(f"+{file.added_lines:,}", "green"),
            Cell(f"-{file.removed_lines:,}", "red"),
            escape_invisible(_label(file)),
        ]
        for file in parse_files(patch, keep_hunks=False)
    ]
    print_table(["ADDED", "REMOVED", "FILE"], rows, wrap="FILE", right=["ADDED", "REMOVED"])


def _label(file: FileDiff) -> str:
    notes = (
        "new" if file.created_with_mode else "",
        "deleted" if file.deleted_with_mode else "",
        f"mode {file.changed_to_mode[-3:]}" if file.changed_to_mode else "",
        f"renamed from {file.renamed_from}" if file.renamed_from else "",
        f"copied from {file.copied_from}" if file.copied_from else "",
        "binary" if file.binary else "",
    )
    text = ", ".join(filter(None, notes))
    return f"{file.path} ({text})" if text else file.path
