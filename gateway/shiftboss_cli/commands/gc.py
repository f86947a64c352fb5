import sys
from collections.abc import Mapping, Sequence

import click

from shiftboss.scheduler.v1 import storage_pb2
from shiftboss.scheduler.v1.storage_pb2 import (
    CollectGarbageRequest,
    CollectGarbageResponse,
    StoredItem,
)
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_cli.actions.selection import filters_of
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_common.text.plain import counted, enum_word
from shiftboss_common.text.units import format_size


@subcommand("gc", "shiftboss gc --dry-run", "shiftboss gc --project .")
@click.option("--dry-run", is_flag=True, help="Remove nothing, and say what would go.")
@click.option("--project", type=TEXT, metavar="DIRECTORY", help="Only this project's.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask about files that cannot come back.")
@pass_client
def command(client: Client, dry_run: bool, project: str | None, yes: bool) -> None:
    """Show what tasks take on disk, and remove what holds no unlanded work.

    It removes archived tasks' branches and refs once their base has their work, folders that no
    task needs, and idle worktrees of the merge queue. It keeps your own branches, whatever is in
    use, and all conversations.
    """
    project = filters_of(client, (), agent=None, workspace=None, project=project).project

    def collect(*, validate_only: bool, force: bool) -> CollectGarbageResponse:
        request = CollectGarbageRequest(project=project, validate_only=validate_only, force=force)
        return client.storage.CollectGarbage(request, timeout=None)

    force = yes or dry_run
    if not force and sys.stdin.isatty():
        force = _confirm(collect(validate_only=True, force=True))
    done = collect(validate_only=dry_run, force=force)
    if wants_json():
        print_json(done)
    else:
        _print(client, done, dry_run)
    for problem in done.problems:
        remark(problem)


def _confirm(planned: CollectGarbageResponse) -> bool:
    doomed = [item for item in planned.removed if item.irreversible]
    for item in doomed:
        remark(f"{item.name} on {item.machine} ({format_size(item.size_bytes)})")
    question = f"Remove {counted(len(doomed), 'folder')} for good?"
    return bool(doomed) and click.confirm(question, err=True)


def _print(client: Client, done: CollectGarbageResponse, dry_run: bool) -> None:
    ids = {item.project for item in done.totals} - {""}
    names = {id: client.workspaces.GetProject(GetProjectRequest(id=id)).directory for id in ids}
    if done.totals:
        rows = [_total_row(item, names) for item in done.totals]
        print_table(["PROJECT", "MACHINE", "KIND", "COUNT", "SIZE"], rows, right=["COUNT", "SIZE"])
    _print_items("Kept", done.kept, done.more_kept_count)
    _print_items("Would remove" if dry_run else "Removed", done.removed, done.more_removed_count)
    if not done.removed:
        remark("There is nothing to remove.")


def _total_row(item: StoredItem, names: Mapping[str, str]) -> list[str]:
    size, count = format_size(item.size_bytes), str(item.count or "")
    return [names.get(item.project, "(all)"), item.machine, _kind(item), count, size]


def _print_items(title: str, items: Sequence[StoredItem], more: int) -> None:
    if not items:
        return
    click.echo(f"\n{title}:")
    headers = ["MACHINE", "KIND", "NAME", "SIZE", "WHY" if items[0].reason else "NOTE"]
    rows = [[item.machine, _kind(item), item.name, _size(item), _note(item)] for item in items]
    print_table(headers, rows, wrap=headers[-1], right=["SIZE"])
    if more:
        click.echo(f"And {more} more.")


def _kind(item: StoredItem) -> str:
    return enum_word(storage_pb2.StoredKind, item.kind).replace("_", " ")


def _size(item: StoredItem) -> str:
    if item.kind == storage_pb2.STORED_KIND_REFS:
        return counted(item.count, "ref")
    return format_size(item.size_bytes) if item.size_bytes else ""


def _note(item: StoredItem) -> str:
    return item.reason or ("cannot be brought back" if item.irreversible else "")
