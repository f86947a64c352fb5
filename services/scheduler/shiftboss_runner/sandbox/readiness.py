"""Explains why no sandbox can be made on this machine, and gives the exact fix."""

import contextlib
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss_common.home import Home
from shiftboss_runner.sandbox import bubblewrap, macos

# A new machine has no package lists, or stale ones, and apt does not fetch them by itself.
_APT = ("apt-get update", "apt-get install -y bubblewrap")
# By a distribution's ID or ID_LIKE in os-release.
_INSTALL = {
    "debian": _APT,
    "ubuntu": _APT,
    "fedora": ("dnf install -y bubblewrap",),
    "rhel": ("dnf install -y bubblewrap",),
    "suse": ("zypper --non-interactive install bubblewrap",),
    "arch": ("pacman -S --needed --noconfirm bubblewrap",),
    "alpine": ("apk add bubblewrap",),
}
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
# Each turns user namespaces off when it is 0. The value is one that turns them on.
_SWITCHES = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
_TURN_OFF = "set `enabled = false` under [sandbox] in config.toml"


@dataclass(frozen=True)
class System:
    """What decides the fix."""

    platform: str = "linux"
    distributions: tuple[str, ...] = ()  # Its own, and then those that it derives from.
    is_root: bool = False
    has_sudo: bool = True
    in_container: bool = False
    kernel_settings: Mapping[str, str] = field(default_factory=dict)
    program: str | None = None
    failure: str = ""  # Why the trial of a sandbox failed.


@dataclass(frozen=True)
class Obstacle:
    cause: str
    fix: str
    # What `setup` may run. A change of the system's security settings is left to its owner.
    install: tuple[str, ...] = ()
    refresh: tuple[str, ...] = ()  # Run before that. Any one dead repository makes it fail.

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def problem(inherited: Mapping[str, str], home: Home) -> str:
    """Return why no sandbox can be made here and how to fix that, or "". This blocks."""
    return str(find_obstacle(inherited, home) or "")


def find_obstacle(inherited: Mapping[str, str], home: Home) -> Obstacle | None:
    if macos.is_here():
        return _obstacle_on_macos(inherited, home)
    if sys.platform == "linux" and not (failure := bubblewrap.problem(inherited)):
        return None
    return explain(_look(inherited, failure) if sys.platform == "linux" else System(sys.platform))


def explain(system: System) -> Obstacle:
    sudo = "sudo " if system.has_sudo and not system.is_root else ""
    can_be_root = system.is_root or system.has_sudo
    run = "run" if can_be_root else "as root, run"
    if system.platform != "linux":
        return Obstacle("Shiftboss has a sandbox only for Linux and macOS", _TURN_OFF)
    if system.program is None:
        cause = "bubblewrap is not installed"
        if known := next(filter(None, map(_INSTALL.get, system.distributions)), None):
            steps = [f"{sudo}{step}" for step in known]
            line = "; ".join(steps)
            if not can_be_root:
                return Obstacle(cause, f"{run} `{line}`")
            *refresh, install = (tuple(step.split()) for step in steps)
            return Obstacle(cause, f"run `shiftboss setup --yes`, or `{line}`", install, *refresh)
        return Obstacle(cause, "install the package bubblewrap with the system's package manager")
    if system.in_container:
        return Obstacle(
            "this container does not let bubblewrap make namespaces",
            "start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
            " --security-opt systempaths=unconfined` (for Podman, `--security-opt unmask=ALL`), or,"
            f" if the container is sandbox enough, {_TURN_OFF}",
        )
    for name, value in _SWITCHES.items():
        if system.kernel_settings.get(name) == "0":
            file = "/etc/sysctl.d/60-shiftboss.conf"
            return Obstacle(
                "user namespaces are turned off",
                f"{run} `echo {name}={value} | {sudo}tee -a {file} && {sudo}sysctl -p {file}`",
            )
    if system.kernel_settings.get(_APPARMOR) == "1":
        file = "/etc/apparmor.d/shiftboss-bwrap"
        profile = (
            f'abi <abi/4.0>, profile shiftboss-bwrap "{system.program}" flags=(unconfined)'
            " { userns, }"
        )
        return Obstacle(
            "AppArmor does not let bubblewrap make a user namespace",
            f"{run} `echo {shlex.quote(profile)} | {sudo}tee {file} &&"
            f" {sudo}apparmor_parser -r {file}`",
        )
    return Obstacle(system.failure, f"mend that, or {_TURN_OFF}")


def _obstacle_on_macos(inherited: Mapping[str, str], home: Home) -> Obstacle | None:
    from shiftboss_runner.sandbox.macos import srt, trial

    if not shutil.which("node", path=inherited.get("PATH")):
        return Obstacle(
            "Node.js is not installed", "run `brew install node && shiftboss setup --yes`"
        )
    if not (program := srt.program(inherited, home)):
        cause = f"srt {srt.VERSION} is not installed"
        return Obstacle(cause, "run `shiftboss setup --yes`", srt.installing(home))
    failure = trial.problem(program)
    return Obstacle(failure, _TURN_OFF) if failure else None


def _look(inherited: Mapping[str, str], failure: str) -> System:
    release: dict[str, str] = {}
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
    settings = {}
    for name in (_APPARMOR, *_SWITCHES):
        with contextlib.suppress(OSError):
            settings[name] = Path("/proc/sys", *name.split(".")).read_text().strip()
    program = bubblewrap.program(inherited)
    return System(
        distributions=tuple(f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()),
        is_root=os.geteuid() == 0,
        has_sudo=bool(shutil.which("sudo", path=inherited.get("PATH"))),
        in_container=any(map(os.path.exists, _CONTAINER_MARKS)),
        kernel_settings=settings,
        program=program and os.path.realpath(program),
        failure=failure,
    )
