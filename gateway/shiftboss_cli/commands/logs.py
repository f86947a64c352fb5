from collections.abc import Iterator
from concurrent.futures import Future

import click
import grpc

from shiftboss.chat.v1.chat_pb2 import Conversation, ListItemsResponse
from shiftboss.scheduler.v1.scheduler_pb2 import GetTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.conversations import named_conversation, task_id_in
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.approvals import ApprovalReporter
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.transcript import Transcript
from shiftboss_client import Client
from shiftboss_client.following import changes, end_of, items
from shiftboss_client.items import timeline
from shiftboss_common.errors import NotFound


@subcommand("logs", "shiftboss logs 1", "shiftboss logs -f 1", "shiftboss logs 1 --around 40")
@click.argument("id", type=TEXT)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the task has ended.")
@click.option(
    "--around",
    type=click.IntRange(min=1),
    metavar="SEQ",
    help="Print only the item that `find` shows as #SEQ, and those near it.",
)
@click.option(
    "-C",
    "--context",
    type=click.IntRange(min=0),
    default=5,
    show_default=True,
    metavar="N",
    help="How many items --around prints on either side.",
)
@pass_client
def command(client: Client, id: str, follow: bool, around: int | None, context: int) -> None:
    """Print what a task said and ran.

    ID is a task's, or a conversation's or its start. With --follow, --json prints one response
    to a line.
    """
    if around and follow:
        raise click.UsageError("--around and --follow exclude each other; give only one.")
    task_id = task_id_in(id)
    stored = _stored(client, id, missing_ok=task_id is not None and not around)
    conversation_id, agent = (stored.id, stored.agent) if stored else (f"task-{task_id}", None)
    pages = _pages(client, stored, around, context) if stored else iter(())
    # A stored conversation can be read while the scheduler is down.
    task = None
    if task_id and (follow or agent is None):
        task = client.scheduler.GetTask(GetTaskRequest(id=task_id))
    shell = (task.agent if task else agent) == "shell"
    transcript = Transcript(shell=shell, id=task_id or conversation_id)

    if stored and stored.continued_conversation_id and not (wants_json() or around):
        earlier = stored.continued_conversation_id
        remark(f"This carries on another conversation: `shiftboss logs {earlier}`.")

    try:
        if follow:
            end = end_of(client, task, ApprovalReporter().notice) if task else Future()
            _follow(client, conversation_id, end, transcript)
        elif wants_json():
            print_json(_joined(pages))
        elif agent is None:
            remark(f"Nothing is stored for task {task_id} yet, or it was deleted; -f waits for it.")
        else:
            _show(pages, transcript, around)
    finally:
        transcript.end_line()


def _stored(client: Client, given: str, *, missing_ok: bool) -> Conversation | None:
    try:
        return named_conversation(client, given)
    except grpc.RpcError as error:
        if missing_ok and error.code() == grpc.StatusCode.NOT_FOUND:
            return None
        raise


def _pages(
    client: Client, conversation: Conversation, around: int | None, context: int
) -> Iterator[ListItemsResponse]:
    if around is None:
        return timeline(client, conversation.id)
    if around > conversation.item_count:
        raise NotFound(
            f"{conversation.id} ends at #{conversation.item_count}, before #{around};"
            " take the number from `shiftboss find`."
        )
    return timeline(client, conversation.id, max(around - context, 1), around + context)


def _joined(pages: Iterator[ListItemsResponse]) -> ListItemsResponse:
    whole = next(pages, ListItemsResponse())
    for page in pages:
        whole.items.extend(page.items)
        whole.has_newer = page.has_newer
    return whole


def _show(pages: Iterator[ListItemsResponse], transcript: Transcript, around: int | None) -> None:
    for page in pages:
        for item in page.items:
            if item.seq == around:
                transcript.point_at(item)
            transcript.show(item)


def _follow(
    client: Client, conversation_id: str, end: Future[Task], transcript: Transcript
) -> None:
    if wants_json():
        for batch in changes(client, conversation_id, 0, end):
            if batch.items:
                print_json(batch, one_line=True)
    else:
        for item in items(client, conversation_id, end):
            transcript.show(item)
    # The scheduler's own note of the end may not have reached the conversation yet.
    reason = end.result().end_reason
    if reason and not wants_json() and reason not in transcript.last_note:
        transcript.end_line()
        remark(reason)
