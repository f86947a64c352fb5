import click

from shiftboss.scheduler.v1.scheduler_pb2 import (
    DeleteMessageRequest,
    ListMessagesRequest,
    ListMessagesResponse,
    SendMessageNowRequest,
)
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.messages import describe_sending, report_withdrawal
from shiftboss_cli.render.output import local_time, print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_cli.render.tasks import ACTORS
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_client.tasks import get_task
from shiftboss_common.text.plain import one_line

_SHOWN_CHARACTERS = 500


@subcommand(
    "messages",
    "shiftboss messages 3",
    "shiftboss messages 3 --now 12",
    "shiftboss messages 3 --remove 12",
)
@click.argument("id", type=TEXT)
@click.option("--now", type=TEXT, metavar="N", help="Send the message with this id at once.")
@click.option("--remove", type=TEXT, metavar="N", help="Take back the message with this id.")
@pass_client
def command(client: Client, id: str, now: str | None, remove: str | None) -> None:
    """List the messages that wait for a task, or send or remove one.

    The next to be delivered is on top. --json has long ones whole.
    """
    if now is not None:
        if remove is not None:
            raise click.UsageError("Give either --now or --remove, not both.")
        _send_now(client, id, now)
        return
    if remove is None:
        _list(client, id)
        return
    nothing = client.scheduler.DeleteMessage(DeleteMessageRequest(task=id, id=remove))
    if wants_json():
        print_json(nothing)
    else:
        remark(f"Removed message {remove} of task {id}.")


def _send_now(client: Client, id: str, message: str) -> None:
    before = get_task(client, id)
    task = client.scheduler.SendMessageNow(SendMessageNowRequest(task=id, id=message))
    if wants_json():
        print_json(task)
    else:
        report_withdrawal(before, task, now=True)
        remark(describe_sending(before, task, now=True))


def _list(client: Client, id: str) -> None:
    found = pages(client.scheduler.ListMessages, ListMessagesRequest(task=id))
    messages = [message for page in found for message in page.messages]
    if wants_json():
        print_json(ListMessagesResponse(messages=messages))
    elif not messages:
        remark(f"No message waits for task {id}.")
    else:
        rows = [
            [
                message.id,
                local_time(message.create_time),
                ACTORS.get(message.actor, "someone") + ", --now" * message.now,
                one_line(message.text, _SHOWN_CHARACTERS)
                + "".join(f" [{file.name}]" for file in message.attached_files),
            ]
            for message in messages
        ]
        print_table(["ID", "SENT", "BY", "TEXT"], rows, wrap="TEXT")
