import json

import click

from shiftboss.access.v1.roles_pb2 import Role
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.text.plain import enum_word


@subcommand("login", "shiftboss login INVITATION", "shiftboss login - < invitation.txt")
@click.argument("invitation")
@pass_client
def command(client: Client, invitation: str) -> None:
    """Have this machine's commands use a server on another machine.

    INVITATION comes from `shiftboss invite --role owner` there; a dash reads it from standard
    input. To queue work from directories of this machine, it must `join` too.
    """
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.daemon.redeeming import invitation_in, redeem
    from shiftboss_cli.daemon.serve.config import load_config

    invited = invitation_in(invitation)
    answer = redeem(client.home, invited, load_config(client.home).machine.name, join=False)
    if wants_json():
        click.echo(json.dumps({"server": invited.address, "role": Role.Name(answer.login_role)}))
    else:
        remark(f"Logged in to {invited.address} as {enum_word(Role, answer.login_role)}.")
