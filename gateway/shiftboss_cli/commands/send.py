from functools import partial
from typing import Any

import click

from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss_cli.actions.attached_files import Uploads
from shiftboss_cli.actions.untracked_files import suggest_attach
from shiftboss_cli.args.new_options import for_next_run, next_run_options, request_fields
from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand, wants_json
from shiftboss_cli.args.task_options import FILE, prompt_of
from shiftboss_cli.render.messages import describe_sending, report_withdrawal
from shiftboss_cli.render.new_options import describe_changes
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.work import report_teardown_wait
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts import values


@subcommand(
    "send",
    'shiftboss send 3 "add a test for the empty list too"',
    'shiftboss send 3 --now "stop: that is the wrong branch"',
    'shiftboss send 3 --attach after.png "the button is still cut off"',
    'shiftboss send 3 -a codex "see whether you can find the leak"',
    "shiftboss send 3 - < review.md",
)
@click.argument("id", type=TEXT)
@click.argument("text", type=TEXT)
@click.option("--now", is_flag=True, help="Do not wait for the end of its turn.")
@click.option(
    "--attach", type=FILE, multiple=True, metavar="FILE", help="An image or other file to send."
)
@partial(next_run_options, without=["attach"])
@pass_client
def command(
    client: Client, /, id: str, text: str, now: bool, attach: tuple[str, ...], **flags: Any
) -> None:
    """Tell a task's agent something, at the end of its turn.

    A paused task gets it on resuming. A finished or archived one is queued again, in the same
    conversation. A dash as TEXT reads standard input.

    Any option of `shiftboss run` that can still apply holds from this message on.
    """
    options = request_fields(for_next_run(flags))
    request = SendMessageRequest(id=id, text=prompt_of(text, "message"), now=now, **options)
    paths = read_flag("--attach", values.files, attach)
    before = get_task(client, id)
    request.attached_files.extend(Uploads(client).of(paths))
    report_teardown_wait(before)
    task = client.scheduler.SendMessage(request)
    if wants_json():
        print_json(task)
        return
    report_withdrawal(before, task, now=now)
    lines = [
        describe_sending(before, task, now=now),
        *(describe_changes(before, task) if options else ()),
    ]
    remark("\n".join(lines))
    suggest_attach(task, request.text, [*task.attached_files, *request.attached_files])
