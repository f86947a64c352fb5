"""Checks that this machine has what a local desktop needs."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from shiftboss_common.text.plain import listing
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown
from shiftboss_desktops.providers.guest import layout

_PROGRAMS_BY_PACKAGE = {
    "tigervnc-standalone-server": layout.X_SERVERS,
    "openbox": ("openbox",),
    "xterm": ("xterm",),
}
_USE_CONTAINERS = 'set provider = "container" under [desktops] in config.toml'


def check_programs() -> None:
    if sys.platform != "linux":
        raise ProviderDown(
            f"Local desktops need Linux. Install Docker or Podman, and {_USE_CONTAINERS}."
        )
    missing = {
        package: names[0]
        for package, names in _PROGRAMS_BY_PACKAGE.items()
        if not any(map(shutil.which, names))
    }
    if missing:
        raise ProviderDown(
            f"Local desktops need {listing(missing.values())}. "
            f"On Debian or Ubuntu, run: sudo apt-get install {' '.join(missing)}"
        )


def check_packages(packages: Sequence[str]) -> None:
    if not packages:
        return
    if not shutil.which("dpkg-query"):
        raise DesktopError(
            "Its packages are Debian's, and this machine has no dpkg-query to check them with. "
            f"Ask for none, or {_USE_CONTAINERS}."
        )
    installed = _installed()
    if missing := [package for package in packages if package not in installed]:
        raise DesktopError(
            f"This machine lacks {listing(missing)}. "
            f"Run: sudo apt-get install {shlex.join(missing)}"
        )


def _installed() -> set[str]:
    """Return the names of the installed packages, and of the virtual packages that they provide."""
    form = "${db:Status-Status} ${Package} ${Package}:${Architecture} ${Provides}\n"
    found = subprocess.run(
        ["dpkg-query", "--show", "--showformat", form], capture_output=True, text=True
    )
    rows = (re.sub(r"\(.*?\)|,", " ", line).split() for line in found.stdout.splitlines())
    return {name for status, *names in rows if status == "installed" for name in names}
