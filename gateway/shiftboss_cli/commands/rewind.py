import sys

import click

from shiftboss.scheduler.v1.review_pb2 import ListTurnsRequest, ListTurnsResponse, RewindTaskRequest
from shiftboss.scheduler.v1.turn_pb2 import Turn
from shiftboss_cli.actions.reviewing import REPO_OPERATION_SECONDS
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render import rewinds
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_client.paging import pages


@subcommand("rewind", "shiftboss rewind 4", "shiftboss rewind 4 --list", "shiftboss rewind 4 2")
@click.argument("id", type=TEXT)
@click.argument("turn", type=click.IntRange(1, 1_000_000), required=False)
@click.option("--list", "only_list", is_flag=True, help="List the turns, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Needed without a terminal.")
@pass_client
def command(client: Client, id: str, turn: int | None, only_list: bool, yes: bool) -> None:
    """Undo a finished task's last turn, or all from TURN on.

    It shows what would go, and asks. The branch and the worktree then go back to the start of that
    turn, and the agent is told with its next message.

    The later work is kept on a side branch. A rewind is listed as a turn of its own, so a rewind to
    that turn takes it back.
    """
    if only_list:
        if turn or yes:
            raise click.UsageError("--list changes nothing; leave out TURN and --yes.")
        _list(id, _turns(client, id))
        return
    request = RewindTaskRequest(id=id, turn=turn or 0, validate_only=True)
    preview = client.reviews.RewindTask(request, timeout=REPO_OPERATION_SECONDS)
    remark(rewinds.describe_preview(id, preview, _turns(client, id)))
    if not yes:
        if not sys.stdin.isatty():
            raise click.ClickException("Nothing was undone, since there is no terminal; add --yes.")
        click.confirm("Rewind it?", abort=True, err=True)
    request = RewindTaskRequest(id=id, turn=preview.turn, etag=preview.etag)
    done = client.reviews.RewindTask(request, timeout=REPO_OPERATION_SECONDS)
    if wants_json():
        print_json(done)
    else:
        remark(rewinds.describe_result(id, done))


def _turns(client: Client, id: str) -> list[Turn]:
    found = pages(client.reviews.ListTurns, ListTurnsRequest(task=id))
    return [turn for page in found for turn in page.turns]


def _list(id: str, turns: list[Turn]) -> None:
    if wants_json():
        print_json(ListTurnsResponse(turns=turns))
    elif turns:
        rewinds.print_turns(turns)
    else:
        remark(f"No turn of task {id} is on record. Only an agent in a worktree has turns.")
