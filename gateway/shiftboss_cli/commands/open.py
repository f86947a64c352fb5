import sys
from urllib.parse import quote

import click

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_VIEWER
from shiftboss_cli.actions.browsing import (
    link_with,
    local_address,
    login_code,
    open_in_browser,
    print_link,
)
from shiftboss_cli.actions.tasks import get_task
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import print_json
from shiftboss_common.errors import FailedPrecondition


@subcommand("open", "shiftboss open", "shiftboss open 12", "shiftboss open --phone --viewer")
@click.argument("id", type=TEXT, required=False)
@click.option("--phone", is_flag=True, help="Show the link as a QR code, at `public_url`.")
@click.option("--viewer", is_flag=True, help="Log in to read and search only.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@pass_client
def command(client: Client, id: str | None, phone: bool, viewer: bool, no_browser: bool) -> None:
    """Open the dashboard, or a task's page, and log the browser in."""
    path = f"/tasks/{quote(get_task(client, id).id)}" if id else "/"
    public = local_address(client) if client.remote else _public_url(client)
    if phone and not public:
        raise FailedPrecondition(
            "A phone cannot reach this machine's loopback. Put a proxy in front, such as"
            " `tailscale serve`, and set its address as public_url under [server] in"
            f" {client.home.config}; then restart the server."
        )
    code = login_code(client, ROLE_VIEWER if viewer else ROLE_OWNER)
    if wants_json():
        print_json(code)
        return
    link = link_with(code, public if phone else local_address(client), path)
    opened = not (phone or no_browser) and open_in_browser(link)
    if not (phone or opened) and public:  # The browser is then likely on another machine.
        link = link_with(code, public, path)
    if phone:
        _show_qr_code(link)
    print_link(link, opened=opened)


def _public_url(client: Client) -> str:
    from shiftboss_cli.daemon.serve.config import load_config

    return load_config(client.home).server.public_url


def _show_qr_code(link: str) -> None:
    import segno

    # Not on standard output, which a script reads the link from.
    segno.make(link, error="l").terminal(out=sys.stderr, compact=True)
