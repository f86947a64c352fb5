import click

from shiftboss.scheduler.v1.comments_pb2 import DeleteCommentRequest, ListCommentsResponse
from shiftboss_cli.actions.commenting import add_comment, place_of, send_comments, unsent_comments
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.args.task_options import prompt_of
from shiftboss_cli.render.messages import describe_sending
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_cli.render.work import report_teardown_wait
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.text.plain import one_line

_SHOWN_CHARACTERS = 500


@subcommand(
    "comment",
    'shiftboss comment 3 src/cart.py:42 "this rounds twice"',
    "shiftboss comment 3",
    'shiftboss comment 3 --send "nearly there"',
)
@click.argument("id", type=TEXT)
@click.argument("words", type=TEXT, nargs=-1, metavar="[FILE:LINE TEXT]")
@click.option("--remove", type=TEXT, metavar="N", help="Take back the comment with this id.")
@click.option("--send", is_flag=True, help="Send them all as one message, after TEXT if given.")
@pass_client
def command(
    client: Client, id: str, words: tuple[str, ...], remove: str | None, send: bool
) -> None:
    """Comment on a task's diff, list the comments, or send them.

    The agent gets nothing until --send. FILE is from the top of the repository. FILE:-LINE is a
    removed line, by its old number. FILE alone is the whole file, and a dot is the whole work. A
    dash as TEXT reads standard input.
    """
    match words, remove is not None, send:
        case [[], False, False]:
            _list(client, id)
        case [[place, text], False, False]:
            _add(client, id, place, prompt_of(text, "comment"))
        case [[], True, False]:
            _remove(client, id, remove or "")
        case [[] | [_], False, True]:
            _send(client, id, prompt_of("".join(words), "message"))
        case _:
            raise click.UsageError(
                "Give FILE:LINE and TEXT in quotes, or --remove N, or --send with or without TEXT."
            )


def _add(client: Client, id: str, place: str, text: str) -> None:
    comment = add_comment(client, id, place, text)
    if wants_json():
        print_json(comment)
        return
    quote = f": {on_one_line(comment.quote)}" if comment.quote else ""
    remark(f"Comment {comment.id} is on {on_one_line(place_of(comment))}{quote}")
    remark(f"To send all the comments: shiftboss comment {id} --send")


def _list(client: Client, id: str) -> None:
    comments = unsent_comments(client, id)
    if wants_json():
        print_json(ListCommentsResponse(comments=comments))
    elif not comments:
        remark(f"Task {id} has no comment that waits to be sent.")
    else:
        rows = [
            [one.id, on_one_line(place_of(one)), one_line(one.text, _SHOWN_CHARACTERS)]
            for one in comments
        ]
        print_table(["ID", "ON", "TEXT"], rows, wrap="TEXT")


def _remove(client: Client, id: str, comment_id: str) -> None:
    nothing = client.comments.DeleteComment(DeleteCommentRequest(task=id, id=comment_id))
    if wants_json():
        print_json(nothing)
    else:
        remark(f"Removed comment {comment_id} of task {id}.")


def _send(client: Client, id: str, text: str) -> None:
    report_teardown_wait(before := get_task(client, id))
    task = send_comments(client, id, text)
    if wants_json():
        print_json(task)
    else:
        remark(describe_sending(before, task))
