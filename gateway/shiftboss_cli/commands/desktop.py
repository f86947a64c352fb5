import contextlib
import sys
from pathlib import Path
from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_cli.actions.desktops import get_desktop, settled
from shiftboss_cli.args.options import (
    PORT,
    TEXT,
    F,
    command_group,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
)
from shiftboss_cli.render.desktops import describe_status, state_cell
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_options import OPTIONS, Fields, desktop_fields
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import counted

_name = click.argument("name", type=TEXT)
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first if a task is using it.")


def _settings(function: F) -> F:
    listed: dict[str, Any] = {"type": TEXT, "multiple": True, "metavar": "NAME,..."}
    for option in (
        click.option("--autostart/--no-autostart", default=None, help="Restart it if it stops."),
        click.option("--skill", help="Folders from the home's skills.", **listed),
        click.option("--package", help="Debian packages that it needs.", **listed),
        click.option("--screen", type=TEXT, metavar="WxH", help="Its size. Default: 1280x800."),
    ):
        function = option(function)
    return function


@subcommand("create", "shiftboss desktop create qa --screen 1920x1080 --package firefox-esr")
@click.argument("name", type=TEXT, required=False)
@_settings
@pass_client
def create(client: Client, /, name: str | None, **flags: Any) -> None:
    """Make a desktop, start it when there is room, and print its id."""
    wanted = Desktop(name=name or "", **_fields(flags))
    request = pb.CreateDesktopRequest(desktop=wanted)
    made = client.desktops.CreateDesktop(request)
    if not wants_json():
        click.echo(made.id)
    _await_and_report(client, made, starting=True)


@subcommand("ls", "shiftboss desktop ls")
@pass_client
def list_desktops(client: Client) -> None:
    """List the desktops, and say why each waits."""
    found = pages(client.desktops.ListDesktops, pb.ListDesktopsRequest())
    desktops = [desktop for page in found for desktop in page.desktops]
    if wants_json():
        print_json(pb.ListDesktopsResponse(desktops=desktops))
        return
    if desktops:
        headers = ["ID", "NAME", "STATE", "SCREEN", "TASK", "WHY"]
        print_table(headers, [_row(desktop) for desktop in desktops], wrap="WHY")
    else:
        remark("There are no desktops; make one with `shiftboss desktop create`.")
    _print_settings(client.desktops.GetDesktopSettings(pb.GetDesktopSettingsRequest()))


@subcommand("start", "shiftboss desktop start qa")
@_name
@pass_client
def start(client: Client, name: str) -> None:
    """Start one, or queue it if there is no room."""
    _await_and_report(
        client, client.desktops.StartDesktop(pb.StartDesktopRequest(id=name)), starting=True
    )


@subcommand("stop", "shiftboss desktop stop qa")
@_name
@_yes
@pass_client
def stop(client: Client, name: str, yes: bool) -> None:
    """Stop one, or take it out of the queue. Its home folder stays."""
    _confirm_if_in_use(client, name, "Stop", yes=yes)
    _await_and_report(client, client.desktops.StopDesktop(pb.StopDesktopRequest(id=name)))


@subcommand("rm", "shiftboss desktop rm qa")
@_name
@_yes
@pass_client
def remove(client: Client, name: str, yes: bool) -> None:
    """Stop one, and remove it with its home folder."""
    _confirm_if_in_use(client, name, "Remove", yes=yes)
    going = client.desktops.DeleteDesktop(pb.DeleteDesktopRequest(id=name))
    # The response was lost, and the retry found the desktop gone.
    if not isinstance(going, Desktop):
        going = Desktop(id=name, name=name, state=pb.DESKTOP_STATE_DELETING)
    _await_and_report(client, going)


@subcommand("set", "shiftboss desktop set qa --autostart --package none")
@_name
@_settings
@pass_client
def change(client: Client, /, name: str, **flags: Any) -> None:
    """Change one. A list is replaced whole, and `none` empties it."""
    if not (fields := _fields(flags)):
        raise click.UsageError("Say what to change: --screen, --package, --skill or --autostart.")
    request = pb.UpdateDesktopRequest(
        desktop=Desktop(id=name, **fields), update_mask=FieldMask(paths=fields)
    )
    desktop = client.desktops.UpdateDesktop(request)
    if wants_json():
        print_json(desktop)
    else:
        later = ", as of its next start" if fields.keys() - {"autostart"} else ""
        remark(f"Changed desktop {desktop.name}{later}.")


@subcommand("limit", "shiftboss desktop limit 2", "shiftboss desktop limit default")
@click.argument("count", type=TEXT, required=False, metavar="[N|default]")
@pass_client
def limit(client: Client, count: str | None) -> None:
    """Show or change how many may run at once. Lowering it stops none."""
    if count is None:
        settings = client.desktops.GetDesktopSettings(pb.GetDesktopSettingsRequest())
    else:
        wanted = pb.DesktopSettings(max_running=read_flag("N", _limit, count))
        request = pb.UpdateDesktopSettingsRequest(
            desktop_settings=wanted, update_mask=FieldMask(paths=["max_running"])
        )
        settings = client.desktops.UpdateDesktopSettings(request)
    if wants_json():
        print_json(settings)
    else:
        _print_settings(settings)


@subcommand("screenshot", "shiftboss desktop screenshot qa -o login.png")
@_name
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The file, or a dash for standard output. Default: NAME.png.",
)
@click.option("--width", type=click.IntRange(1, 100_000), metavar="N", help="Shrink it to this.")
@pass_client
def screenshot(client: Client, name: str, output: Path | None, width: int | None) -> None:
    """Save a picture of one's screen, as PNG."""
    to_stdout = output == Path("-")
    if to_stdout and (sys.stdout.isatty() or wants_json()):
        raise click.UsageError("A dash writes the PNG itself; pipe it on, or name a file.")
    shot = client.desktops.GetScreenshot(pb.GetScreenshotRequest(id=name, max_width=width or 0))
    if to_stdout:
        click.echo(shot.png, nl=False)
    elif output or not wants_json():
        output = output or Path(f"{name}.png")
        output.write_bytes(shot.png)
        remark(f"Saved {output}, of {shot.width}x{shot.height} pixels.")
    if wants_json():
        print_json(shot)


@subcommand("open", "shiftboss desktop open qa", "shiftboss desktop open qa --vnc --no-viewer")
@_name
@click.option("--vnc", is_flag=True, help="Use a VNC viewer in place of the dashboard.")
@click.option("--port", type=PORT, metavar="N", help="The port for --vnc. Default: a free one.")
@click.option("--no-viewer", is_flag=True, help="Only print the link, or address and password.")
@pass_client
def open_desktop(client: Client, name: str, vnc: bool, port: int | None, no_viewer: bool) -> None:
    """Watch one in your browser, or take it over."""
    if port is not None and not vnc:
        raise click.UsageError("--port is for a VNC viewer; add --vnc.")
    desktop = get_desktop(client, name)
    if desktop.state != pb.DESKTOP_STATE_RUNNING:
        idle = desktop.state in (pb.DESKTOP_STATE_STOPPED, pb.DESKTOP_STATE_FAILED)
        remedy = f"Run `shiftboss desktop start {desktop.name}`." if idle else "Try again later."
        raise FailedPrecondition(f"{describe_status(desktop)} {remedy}")
    if vnc:
        _open_in_viewer(client, desktop, port or 0, start_viewer=not no_viewer)
    else:
        _open_in_dashboard(client, desktop, start_browser=not no_viewer)


command = command_group(
    "desktop",
    "Make, watch and take over screens for agents.",
    *(create, list_desktops, start, stop, remove, change, limit, screenshot, open_desktop),
)


def _open_in_dashboard(client: Client, desktop: Desktop, *, start_browser: bool) -> None:
    from shiftboss_cli.actions.browsing import login_link, open_in_browser, print_link

    link = login_link(client, f"/desktops/{desktop.id}")
    print_link(link, opened=start_browser and not wants_json() and open_in_browser(link))


def _open_in_viewer(client: Client, desktop: Desktop, port: int, *, start_viewer: bool) -> None:
    import asyncio

    from shiftboss_cli.actions.vnc_viewers import offer

    def print_address(port: int, password: str) -> None:
        if wants_json():
            desktop.vnc_port, desktop.vnc_password = port, password
            print_json(desktop, one_line=True)
        else:
            click.echo(f"vnc://127.0.0.1:{port}\nPassword: {password}")

    link = client.link("desktops")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(offer(link, desktop.id, port, print_address, start_viewer=start_viewer))


def _fields(flags: dict[str, Any]) -> Fields:
    given: Fields = {} if flags["autostart"] is None else {"autostart": flags["autostart"]}
    for key in ("screen", "package", "skill"):
        if flags[key] not in (None, ()):
            given |= read_flag(f"--{key}", OPTIONS[key].fields, flags[key])
    return desktop_fields(given)


def _limit(given: str) -> int | None:
    if (word := given.strip().lower()) == values.NONE:
        raise ValueError("desktops always have a limit; give a number, or default")
    return None if word == "default" else values.limit(word)


def _confirm_if_in_use(client: Client, name: str, verb: str, *, yes: bool) -> None:
    """Ask a person at a terminal before a task loses its screen. A script is only told."""
    desktop = get_desktop(client, name)
    if desktop.task and desktop.state == pb.DESKTOP_STATE_RUNNING:
        remark(f"Task {desktop.task} is using it, and goes on with no screen.")
        if not yes and sys.stdin.isatty():
            click.confirm(f"{verb} desktop {desktop.name}?", abort=True, err=True)


def _await_and_report(client: Client, changed: Desktop, *, starting: bool = False) -> None:
    desktop = settled(client, changed)
    if wants_json():
        print_json(desktop or changed)
    if starting and desktop and desktop.state == pb.DESKTOP_STATE_FAILED:
        raise FailedPrecondition(describe_status(desktop))
    if not wants_json():
        remark(describe_status(desktop) if desktop else f"Desktop {changed.name} is removed.")


def _row(desktop: Desktop) -> list[str | Cell]:
    size = f"{desktop.screen_width}x{desktop.screen_height}"
    place = f"number {desktop.queue_position} in line: " if desktop.queue_position else ""
    why = place + desktop.state_message
    return [desktop.id, desktop.name, state_cell(desktop), size, desktop.task, why]


def _print_settings(settings: pb.DesktopSettings) -> None:
    running = counted(settings.running_count, f"{settings.provider} desktop")
    remark(f"{running} running, of at most {settings.max_running:,}.")
    if settings.provider_problem:
        remark(settings.provider_problem)
