import click

from shiftboss.scheduler.v1 import forge_pb2
from shiftboss_cli.actions import forge_tokens
from shiftboss_cli.actions.projects import find_project
from shiftboss_cli.args.options import TEXT, command_group, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_common.text.plain import enum_word


@subcommand(
    "login",
    "shiftboss forge login",
    "shiftboss forge login https://git.example.com < token.txt",
)
@click.argument("url", type=TEXT, default="")
@click.option(
    "--token-variable",
    type=TEXT,
    default="",
    metavar="NAME",
    help="Read the token from this variable, and not from standard input.",
)
@click.option(
    "--ssh-host",
    type=TEXT,
    default="",
    metavar="HOST",
    help="The host in the forge's SSH remotes, if that is not the one in its URL.",
)
@pass_client
def login(client: Client, url: str, token_variable: str, ssh_host: str) -> None:
    """Check an access token, and store it on the server.

    Without a URL, the forge is that of the project in this directory.
    """
    project = "" if url else find_project(client, ".").id
    done = forge_tokens.log_in(
        client, url=url, project=project, variable=token_variable, ssh_host=ssh_host
    )
    if wants_json():
        print_json(done)


@subcommand("logout", "shiftboss forge logout https://git.example.com")
@click.argument("url", type=TEXT)
@pass_client
def logout(client: Client, url: str) -> None:
    """Delete a forge's stored token."""
    done = client.forges.LogOutOfForge(forge_pb2.LogOutOfForgeRequest(url=url))
    if wants_json():
        print_json(done)
    else:
        remark("The token is deleted. It stays valid on the forge until you revoke it there.")


@subcommand("list", "shiftboss forge list")
@pass_client
def list_forges(client: Client) -> None:
    """List the forges, and check that each accepts its token."""
    listed = client.forges.ListForges(forge_pb2.ListForgesRequest(check=True))
    if wants_json():
        print_json(listed)
    elif not listed.forges:
        remark("No forge has a token. GitHub needs only `gh`; for another: shiftboss forge login")
    else:
        print_table(["URL", "KIND", "USER", "TOKEN", "STATE"], [*map(_row, listed.forges)])
        for forge in listed.forges:
            if forge.problem:
                remark(forge.problem)


command = command_group(
    "forge",
    "Give Shiftboss tokens for Gitea, Forgejo or GitHub.",
    *(login, logout, list_forges),
    default=list_forges,
)


def _row(forge: forge_pb2.ForgeLogin) -> list[str]:
    kind = enum_word(forge_pb2.ForgeKind, forge.kind) if forge.kind else ""
    source = enum_word(forge_pb2.ForgeTokenSource, forge.token_source) if forge.token_source else ""
    return [forge.url, kind, forge.user, source, "failing" if forge.problem else "ok"]
