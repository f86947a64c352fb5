"""Enforces a sandbox on Linux, with bubblewrap."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from shiftboss_runner.sandbox.spec import Mount, Spec

_PATH = os.pathsep.join(("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"))
# Root would keep its capabilities otherwise, and could undo the mounts.
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
# Without capabilities, root may not map itself in a further user namespace. Any other id may.
_AS_NOBODY = ("--uid", "65534", "--gid", "65534")
_DEVICES = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run")
# These choose code that bubblewrap itself would load, before there is any sandbox.
_FOR_THE_LOADER = ("LD_", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "NLSPATH")


def program(inherited: Mapping[str, str]) -> str | None:
    """Find bubblewrap. The system's comes first, since AppArmor knows it by its path."""
    own = [folder for folder in inherited.get("PATH", "").split(os.pathsep) if folder[:1] == "/"]
    return shutil.which("bwrap", path=os.pathsep.join((_PATH, *own)))


def problem(inherited: Mapping[str, str]) -> str:
    """Return why no sandbox can be made here and how to fix that, or ""."""
    if not (bwrap := program(inherited)):
        return "bubblewrap is not installed; run `shiftboss setup`"
    trial = [bwrap, *_ISOLATION, "--ro-bind", "/", "/", *_DEVICES, "/bin/sh", "-c", ""]
    done = subprocess.run(trial, capture_output=True, text=True, check=False, env={})
    return f"bubblewrap fails ({done.stderr.strip()})" if done.returncode else ""


def confined(
    bwrap: str, spec: Spec, command: Sequence[str], directory: str
) -> tuple[list[str], dict[str, str]]:
    """Return the command line and the environment that run a command in the sandbox."""
    # Without --die-with-parent, which would turn the keeper's SIGTERM into a SIGKILL.
    arguments, outside = [bwrap, *_ISOLATION, *_DEVICES], {}
    if spec.nests and os.getuid() == 0:
        arguments += _AS_NOBODY
    for mount in spec.mounts:
        arguments += _mounting(mount)
    # Only now, since other mounts may need a mount point in these.
    for mount in spec.mounts:
        if mount.source is None and mount.path.is_dir():
            arguments += ["--remount-ro", str(mount.path)]
    for name, value in spec.variables.items():
        if name.startswith(_FOR_THE_LOADER):
            arguments += ["--setenv", name, value]
        else:
            outside[name] = value
    arguments += ["--remount-ro", "/", "--chdir", directory, "--", *spec.wrapper, *command]
    return arguments, outside


def _mounting(mount: Mount) -> Iterator[str]:
    path = str(mount.path)
    if mount.source is not None and mount.writable and mount.source.is_relative_to("/dev"):
        yield from ("--dev-bind-try", str(mount.source), path)
    elif mount.source is not None:
        yield from ("--bind-try" if mount.writable else "--ro-bind-try", str(mount.source), path)
    elif mount.path.is_dir():
        yield from ("--tmpfs", path)
    else:  # Reading it fails, since the mount forbids devices.
        yield from ("--ro-bind", os.devnull, path)
