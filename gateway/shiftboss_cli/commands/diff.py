import click

from shiftboss.scheduler.v1.review_pb2 import TaskDiff
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.diffs import Diff, mark_seen, record_look, seen_of, show_diff
from shiftboss_cli.actions.merging import places_in_queue
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.merges import merge_facts, short_commit
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_states import ENDED, is_merged


@subcommand(
    "diff",
    "shiftboss diff 3",
    "shiftboss diff 3 --new",
    "shiftboss diff 3 --mark-seen uv.lock",
    "shiftboss diff 3 | git apply",
)
@click.argument("id", type=TEXT)
@click.option("--stat", is_flag=True, help="List the files, with the lines added and removed.")
@click.option("--new", is_flag=True, help="Show only what it has changed since your last look.")
@click.option("--against", type=TEXT, metavar="ID", help="Show how it differs from this task's.")
@click.option("--unseen", is_flag=True, help="Leave out the files that are marked as seen.")
@click.option("--side-by-side", is_flag=True, help="Show old and new in two columns.")
@click.option(
    *("--mark-seen", "marked"),
    type=TEXT,
    metavar="PATH",
    multiple=True,
    help="Mark a file or folder as seen until it changes, and show nothing.",
)
@click.option("--unmark", type=TEXT, metavar="PATH", multiple=True, help="Undo --mark-seen.")
@pass_client
def command(
    client: Client,
    id: str,
    *,
    stat: bool,
    new: bool,
    against: str | None,
    unseen: bool,
    side_by_side: bool,
    marked: tuple[str, ...],
    unmark: tuple[str, ...],
) -> None:
    """Show all of a task's work, a running one's too.

    A pipe gets the patch as it is. A terminal gets it in colour, through your PAGER, with changed
    words marked and invisible characters spelled out. Standard error names the tasks that a merge
    would bring along, whose work is not in the patch, and the commit for `merge --commit`.
    """
    if marked or unmark:
        if stat or new or against or unseen or side_by_side:
            raise click.UsageError("--mark-seen and --unmark show nothing; give them alone.")
        seen = mark_seen(client, id, marked, unmark)
        if wants_json():
            print_json(seen)
        return
    if against and (new or unseen):
        raise click.UsageError("--against goes with neither --new nor --unseen; leave one out.")
    diff = Diff.since_last_look(client, id) if new else Diff(client, id, against=against or "")
    if unseen:
        diff.hide(seen_of(client, id))
    if wants_json():
        diff.first.patch, diff.first.next_page_token = "" if stat else "".join(diff.patch), ""
        print_json(diff.first)
        if not stat:
            record_look(client, diff)
        return
    show_diff(client, diff, stat=stat, side_by_side=side_by_side)
    if not against:
        _report_merge_facts(client, get_task(client, id), diff.first)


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
