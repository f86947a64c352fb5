import click

from shiftboss.access.v1.invitations_pb2 import CreateInvitationRequest, Invitation
from shiftboss.access.v1.invitations_pb2_grpc import InvitationServiceStub
from shiftboss_cli.args.options import ROLES, TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client


@subcommand(
    "invite", "shiftboss invite", "shiftboss invite --with-login", "shiftboss invite --role viewer"
)
@click.option(
    "--with-login", is_flag=True, help="Also log its commands in, so that it can queue work."
)
@click.option(
    "--role",
    type=click.Choice(list(ROLES)),
    help="The role of the log-in. Without --with-login, it only logs in, and runs no task.",
)
@click.option(
    "--address",
    type=TEXT,
    default="",
    metavar="HOST[:PORT]",
    help="Where that machine finds the server. Default: `advertise` under [server].",
)
@pass_client
def command(client: Client, with_login: bool, role: str | None, address: str) -> None:
    """Print an invitation with which one machine joins the fleet.

    It works once, within an hour. It holds the server's address and pins its certificate
    authority. Whoever has it can use it, so pass it on as you would a password.
    """
    wanted = Invitation(join=with_login or not role, address=address)
    if with_login or role:
        wanted.login_role = ROLES[role or "owner"]
    stub = InvitationServiceStub(client.channel("access"))
    invitation = stub.CreateInvitation(CreateInvitationRequest(invitation=wanted))
    if wants_json():
        print_json(invitation)
        return
    click.echo(invitation.text)
    use = "join -d" if invitation.join else "login"
    remark(
        f"On the other machine, within an hour, run: shiftboss {use} INVITATION\n"
        f"It will dial {invitation.address}; if it cannot reach that, invite it with --address."
    )
