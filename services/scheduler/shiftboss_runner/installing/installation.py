"""Installs and removes one agent. Until its record is written, a runner sees no change."""

import contextlib
import fcntl
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_runner.host import installed
from shiftboss_runner.host.installed import Installed
from shiftboss_runner.installing import sources
from shiftboss_runner.installing.releases import Release


def folder_of(home: Home, name: str) -> Path:
    """Return the folder that holds each installed version of an agent in a folder of its own."""
    return home.path / "adapters" / "agents" / name


def install(home: Home, release: Release, environment: Mapping[str, str]) -> Installed:
    with _locked(home):
        top, records = folder_of(home, release.name), installed.read(home)
        for other in top.parent.glob("*"):
            if other.name not in records:  # Its first installation failed, or was killed.
                shutil.rmtree(other, ignore_errors=True)
        top.mkdir(parents=True, exist_ok=True)
        # A Python environment cannot be moved, so this is its final place.
        folder = Path(tempfile.mkdtemp(prefix=f"{release.version}-", dir=top.resolve()))
        try:
            program = sources.fetch(release, folder, environment)
            start = program if release.has_profile else _write_launcher(release, program, folder)
            start, program = (top / path.relative_to(folder.parent) for path in (start, program))
            installed.write(
                home, release.name, record := Installed(release.version, start, program)
            )
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        # The version before stays, since agents may be running from it.
        kept = [one.start for one in (record, records.get(release.name)) if one]
        for old in top.iterdir():
            if not any(path.is_relative_to(old) for path in kept):
                shutil.rmtree(old, ignore_errors=True)
    return record


def remove(home: Home, name: str) -> None:
    with _locked(home):
        installed.forget(home, name)
        shutil.rmtree(folder_of(home, name), ignore_errors=True)


def _write_launcher(release: Release, program: Path, folder: Path) -> Path:
    """Write a script that starts the program with the registry's arguments and variables.

    These stay out of the agent's profile, where a path or a program's name would choose what its
    sandbox shows, and whose log-in it gets. A variable that the user sets is left as it is.
    """
    defaults = (
        f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(value)}\n'
        for name, value in release.variables.items()
    )
    command = shlex.join([str(program), *release.arguments])
    launcher = folder / "start"
    launcher.write_text(f"#!/bin/sh\n{''.join(defaults)}exec {command}\n", "utf-8")
    launcher.chmod(0o755)
    return launcher


@contextlib.contextmanager
def _locked(home: Home) -> Iterator[None]:
    with (home.folder("locks") / "setup").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPrecondition("Another `shiftboss setup` is running; wait for it.") from None
        yield
