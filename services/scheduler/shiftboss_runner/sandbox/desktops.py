"""What a sandbox needs in order to use its task's desktop."""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.sandbox import tools
from shiftboss_runner.sandbox.spec import Grant, Mount

_LOCAL = "local"
_X_SOCKETS = Path("/tmp/.X11-unix")
_X_PORTS = 6000  # A display's port is this plus its number.
_LAUNCHER = "shiftboss_desktops.providers.guest.in_sandbox"


def check(desktop: Desktop, *, is_sandboxed: bool) -> None:
    """Raise unless a desktop fits its task. One that was made for no sandbox is a way out."""
    if desktop.provider and desktop.sandboxed != is_sandboxed:
        raise FailedPrecondition(
            f"Its desktop was made for a task {'without' if is_sandboxed else 'with'} a sandbox;"
            " retry the task, which gives it a new desktop."
        )


def screen(desktop: Desktop) -> Grant:
    """Return what lets a command open windows, and read the desktop's skills."""
    if not desktop.display:
        return Grant()
    skills = [Mount.of(Path(desktop.skills_directory))] if desktop.skills_directory else []
    key = Path(desktop.xauthority)
    if desktop.provider == _LOCAL:
        # The whole folder, since a restart of the desktop replaces its socket and its key.
        variables = {"DISPLAY": desktop.display, "XAUTHORITY": str(_X_SOCKETS / key.name)}
        return Grant([*skills, Mount(_X_SOCKETS, key.parent)], variables=variables)
    port = _X_PORTS + int(desktop.display.rpartition(":")[2])
    variables = {"DISPLAY": desktop.display, "XAUTHORITY": str(key)}
    return Grant([*skills, Mount.of(key)], variables=variables, hosts=[f"localhost:{port}"])


def programs(desktop: Desktop, inherited: Mapping[str, str]) -> Grant:
    """Return what starts a local desktop's window manager and terminal inside."""
    if desktop.provider != _LOCAL or not desktop.display:
        return Grant()
    found = [
        shutil.which(name, path=inherited.get("PATH")) or name for name in ("openbox", "xterm")
    ]
    size = map(str, (desktop.screen_width, desktop.screen_height))
    return Grant(
        programs=[*tools.own_python(), *filter(Path.is_absolute, map(Path, found))],
        wrapper=[sys.executable, "-E", "-P", "-m", _LAUNCHER, *found, *size],
        nests=True,  # As root, xterm would try to set its groups, and fail.
    )
