import click

from shiftboss.access.v1 import access_pb2
from shiftboss.access.v1.roles_pb2 import Role
from shiftboss_cli.args.options import (
    ROLES,
    TEXT,
    command_group,
    pass_client,
    subcommand,
    wants_json,
)
from shiftboss_cli.render.output import local_time, print_json, remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_common.text.plain import enum_word

_CREATE_EXAMPLE = 'shiftboss token create --role viewer --title "wall display"'


@subcommand("create", _CREATE_EXAMPLE)
@click.option(
    "--role",
    type=click.Choice(list(ROLES)),
    required=True,
    help="An owner can run any command. A viewer only reads and searches.",
)
@click.option("-t", "--title", type=TEXT, default="", help="What it is for.")
@pass_client
def create(client: Client, role: str, title: str) -> None:
    """Issue a token, and print it. It is never shown again."""
    wanted = access_pb2.Token(role=ROLES[role], title=title)
    token = client.access.CreateToken(access_pb2.CreateTokenRequest(token=wanted))
    if wants_json():
        print_json(token)
        return
    click.echo(token.secret)
    remark(f"It is not shown again. To revoke it: shiftboss token revoke {token.id}")


@subcommand("list", "shiftboss token list")
@pass_client
def list_tokens(client: Client) -> None:
    """List the issued tokens, without their secrets."""
    page = client.access.ListTokens(access_pb2.ListTokensRequest())
    tokens = list(page.tokens)
    while page.next_page_token:
        request = access_pb2.ListTokensRequest(page_token=page.next_page_token)
        page = client.access.ListTokens(request)
        tokens += page.tokens
    if wants_json():
        print_json(access_pb2.ListTokensResponse(tokens=tokens))
    elif not tokens:
        remark(f"No tokens have been issued. Issue one with: {_CREATE_EXAMPLE}")
    else:
        print_table(["ID", "ROLE", "STATE", "ISSUED", "TITLE"], [*map(_row, tokens)], cut=["TITLE"])


@subcommand("rename", 'shiftboss token rename 3f9c01ab52de "Work laptop"')
@click.argument("id", type=TEXT)
@click.argument("title", type=TEXT)
@pass_client
def rename(client: Client, id: str, title: str) -> None:
    """Change the title of a token or a logged-in device."""
    token = client.access.RenameToken(access_pb2.RenameTokenRequest(id=id, title=title))
    if wants_json():
        print_json(token)
    else:
        remark(f"Token {token.id} is renamed.")


@subcommand("revoke", "shiftboss token revoke 3f9c01ab52de")
@click.argument("id", type=TEXT)
@pass_client
def revoke(client: Client, id: str) -> None:
    """Revoke a token, and end its open streams."""
    token = client.access.RevokeToken(access_pb2.RevokeTokenRequest(id=id))
    if wants_json():
        print_json(token)
    else:
        remark(f"Token {token.id} is revoked.")


command = command_group(
    "token",
    "Issue, list and revoke tokens for scripts and other people.",
    create,
    list_tokens,
    rename,
    revoke,
)


def _row(token: access_pb2.Token) -> list[str | Cell]:
    role = enum_word(Role, token.role)
    state = Cell("revoked", "red") if token.HasField("revoke_time") else Cell("active", "green")
    return [token.id, role, state, local_time(token.create_time), token.title]
