from functools import partial

import click

from shiftboss_cli.actions.answering import Answers, request_option
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_client import Client


@subcommand("deny", 'shiftboss deny 3 --reason "use the test database instead"')
@click.argument("ids", metavar="ID...", type=TEXT, nargs=-1, required=True)
@click.option("--reason", type=TEXT, default="", help="Why, or what to do. The agent is told.")
@request_option
@pass_client
def command(client: Client, ids: tuple[str, ...], reason: str, request: str | None) -> None:
    """Refuse what tasks ask.

    The agent goes on without it. To deny a plan is to cancel its task; `send` asks for another.
    To deny a question is to let the agent decide, and say what it assumed.
    """
    answers = Answers(client, several=len(ids) != 1)
    answers.to_each(ids, request, partial(answers.deny, reason=reason))
