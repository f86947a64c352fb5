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
from shiftboss_cli.actions.previewing import start_preview, stop_preview
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import clock_time, print_json, remark
from shiftboss_cli.render.work import describe_preview
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.errors import FailedPrecondition


@subcommand(
    "open",
    "shiftboss open",
    "shiftboss open 12",
    "shiftboss open 12 --preview",
    "shiftboss open --phone --viewer",
)
@click.argument("id", type=TEXT, required=False)
@click.option("--phone", is_flag=True, help="Show the link as a QR code, at `public_url`.")
@click.option("--viewer", is_flag=True, help="Log in to read and search only.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--preview/--stop-preview",
    default=None,
    help="Start the task's dev server and open that instead, or stop it.",
)
@pass_client
def command(
    client: Client,
    id: str | None,
    phone: bool,
    viewer: bool,
    no_browser: bool,
    preview: bool | None,
) -> None:
    """Open the dashboard, or a task's page, and log the browser in."""
    if preview is not None:
        if not id or phone or viewer:
            raise click.UsageError("A preview needs a task's id, and neither --phone nor --viewer.")
        _preview(client, id, start=preview, no_browser=no_browser)
        return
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


def _preview(client: Client, id: str, *, start: bool, no_browser: bool) -> None:
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.actions.worktrees import local_machine

    task = start_preview(client, id) if start else stop_preview(client, id)
    preview, port = task.preview, task.preview.port
    if wants_json():
        print_json(task)
    elif not start:
        remark(f"Preview of task {task.id}: {describe_preview(preview) or 'none was started.'}")
    else:
        click.echo(preview.url)
        if preview.machine != local_machine(client):
            remark(
                f"That is on the loopback of {preview.machine}. To reach it from here:"
                f" ssh -N -L {port}:localhost:{port} {preview.machine}"
            )
        elif not no_browser:
            open_in_browser(preview.url)
        until = clock_time(preview.expire_time)
        remark(f"It stops at {until}, or with `shiftboss open {task.id} --stop-preview`.")


def _public_url(client: Client) -> str:
    from shiftboss_cli.daemon.serve.config import load_config

    return load_config(client.home).server.public_url


def _show_qr_code(link: str) -> None:
    import segno

    # Not on standard output, which a script reads the link from.
    segno.make(link, error="l").terminal(out=sys.stderr, compact=True)
