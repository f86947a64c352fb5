"""Gives the server a forge's token. No argument holds one, since other users can read those."""

import os
import sys

import click

from shiftboss.scheduler.v1.forge_pb2 import ForgeLogin, LogInToForgeRequest
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.errors import InvalidArgument

_MOST_BYTES = 2000  # More than any token, so that the server refuses what is too long.


def log_in(
    client: Client, *, url: str = "", project: str = "", variable: str = "", ssh_host: str = ""
) -> ForgeLogin:
    """Log in to a forge, or a project's, with the token in a variable or on standard input."""
    token = _read(variable).strip()
    request = LogInToForgeRequest(url=url, project=project, token=token, ssh_host=ssh_host)
    login: ForgeLogin = client.forges.LogInToForge(request)
    remark(f"Logged in to {login.url} as {login.user}.")
    return login


def _read(variable: str) -> str:
    if variable:
        # The name is not repeated: it may be the token itself, by mistake.
        if not (token := os.environb.get(os.fsencode(variable))):
            raise InvalidArgument("The token's variable is not set; give its name, and export it.")
    elif sys.stdin.isatty():
        token = os.fsencode(click.prompt("Token", hide_input=True, err=True))
    else:
        token = sys.stdin.buffer.read(_MOST_BYTES)
    return token.decode(errors="replace")
