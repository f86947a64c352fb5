"""Creates login links for the dashboard, and opens them in a browser."""

import json
import os
import sys
import webbrowser
from urllib.parse import urlencode

import click

from shiftboss.access.v1.access_pb2 import CreateLoginCodeRequest, LoginCode
from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_VIEWER, Role
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.errors import FailedPrecondition, Unavailable


def login_code(client: Client, role: Role.ValueType = ROLE_OWNER) -> LoginCode:
    return client.access.CreateLoginCode(CreateLoginCodeRequest(login_code=LoginCode(role=role)))


def link_with(code: LoginCode, address: str, path: str = "/") -> str:
    query = {"code": code.code} | ({} if path == "/" else {"next": path})
    return f"{address}/login?{urlencode(query, safe='/')}"


def local_address(client: Client) -> str:
    """Return the dashboard's address for a browser on this machine."""
    if client.remote:
        # A login code carries the public URL, and an unused code is harmless.
        if address := login_code(client, ROLE_VIEWER).public_url:
            return address
        raise FailedPrecondition(
            f"The server at {client.remote.address} shows its dashboard only on its own loopback."
            " Put a proxy in front there, such as `tailscale serve`, and set its address as"
            " public_url under [server] in its config.toml."
        )
    if not (address := Endpoints.read(client.home).http):
        raise Unavailable("The gateway is not running; start it with `shiftboss up -d`.")
    return address


def login_link(client: Client, path: str = "/") -> str:
    """Return a link that logs one browser of this machine in, and shows it the page at `path`."""
    return link_with(login_code(client), local_address(client), path)


def print_link(link: str, *, opened: bool) -> None:
    click.echo(json.dumps({"link": link}) if wants_json() else link)
    remark("Opened it in your browser." if opened else "The link works once, within ten minutes.")


def open_in_browser(url: str) -> bool:
    # With no display, Python would start a text browser, which would consume the one-time link.
    has_screen = sys.platform == "darwin" or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    )
    return has_screen and webbrowser.open(url)
