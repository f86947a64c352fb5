"""A container's first process.

Usage: python3 -m guest.in_container offline|online WIDTH HEIGHT [PACKAGE...]
"""

import os
import pwd
import signal
import subprocess
import sys
from pathlib import Path

from shiftboss_common.processes import signals

from . import firewall, layout
from .session import Session, display_files

_INSTALLED = Path(layout.CONTAINER_ROOT, "installed")
# Without these, apt reads "a.b" as a pattern, and "a-" as an order to remove.
_BY_NAME_ONLY = ("--option", "APT::Cmd::Pattern-Only=true", "--no-remove")


def main() -> None:
    # An X server never sends its ready signal to process 1, so the session runs in a child.
    if session := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: signals.send(session, signal.SIGTERM))
        sys.exit(bool(os.waitpid(session, 0)[1]))
    network, width, height, *packages = sys.argv[1:]
    folder = Path(layout.CONTAINER_FOLDER)
    lock, socket = display_files(layout.CONTAINER_DISPLAY)
    for left_over in (folder / layout.READY, lock, socket):
        left_over.unlink(missing_ok=True)
    socket.parent.mkdir(exist_ok=True)
    socket.parent.chmod(0o1777)
    if packages and not _INSTALLED.exists():
        _install(packages)
    if network != layout.ONLINE:
        firewall.close_network()
    _become_user(Path(layout.CONTAINER_HOME), folder, *folder.iterdir())
    Session(folder, layout.CONTAINER_DISPLAY, int(width), int(height)).run("-listen", "tcp")


def _install(packages: list[str]) -> None:
    install = ["apt-get", "install", "--yes", "-qq", "--no-install-recommends", *_BY_NAME_ONLY]
    for command in (
        ["dpkg", "--configure", "--pending"],  # A stop may have cut the last try short.
        ["apt-get", "update", "-qq"],
        [*install, "--", *packages],
    ):
        if subprocess.call(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}):
            sys.exit("The packages could not be installed. Check their names, and the network.")
    _INSTALLED.touch()


def _become_user(*owned_paths: Path) -> None:
    try:
        user = pwd.getpwnam(layout.CONTAINER_USER)
    except KeyError:
        sys.exit(f"The image has no user named {layout.CONTAINER_USER}. Add one to it.")
    for path in owned_paths:
        # The user could have left a hard link to a program that root runs at the next start.
        if path.is_dir() or path.lstat().st_nlink == 1:
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.environ.update(HOME=layout.CONTAINER_HOME, USER=user.pw_name, SHELL=user.pw_shell)
    os.environ.setdefault("LANG", "C.UTF-8")


if __name__ == "__main__":
    main()
