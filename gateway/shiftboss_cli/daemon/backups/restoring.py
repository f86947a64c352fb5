"""Restores a home from a backup, completely or not at all."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shiftboss_cli.daemon.backups import service_data, worktrees
from shiftboss_cli.daemon.backups.manifest import Manifest, newer
from shiftboss_cli.daemon.backups.reading import unpack
from shiftboss_common.contracts.restored import HOLD_FILE
from shiftboss_common.db.damage import DAMAGED
from shiftboss_common.db.schema import COPIES, NEWER, flush
from shiftboss_common.disks import disk_full, is_disk_full
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, ShiftbossError
from shiftboss_common.home import Home, write_private
from shiftboss_common.text.plain import encodable, one_line

# The staging folder is inside the home, which may be a separate file system.
_STAGING_FOLDER = ".restoring"
# These may exist in an empty home: any command can create `locks`, and a new disk has `lost+found`.
_NOT_CONTENT = ("locks", "lost+found", _STAGING_FOLDER)


@dataclass(frozen=True)
class Restored:
    manifest: Manifest
    unknown_worktrees: list[Path]  # Their repositories are not on this machine.


def restore_backup(file: Path, home: Home) -> Restored:
    if not file.exists() or file.is_dir():
        raise InvalidArgument(f"There is no file {file}; name one that `shiftboss backup` wrote.")
    _check_empty(home)
    try:
        with _staging(home) as staging:
            manifest = unpack(file, staging.path)
            top, folders = home.path.resolve(), manifest.folders
            with worktrees.destinations(staging, home, folders) as places:
                moves = {old: str(places.get(name, top / name)) for name, old in folders.items()}
                _adapt(file, staging, manifest, moves)
                worktrees.move(staging, home, places)
                _check_empty(home)
                _move_in(staging, home, manifest)
    except (OSError, ShiftbossError) as error:
        raise disk_full(home.path) if is_disk_full(error) else error from None
    return Restored(manifest, service_data.relink(home, moves))


def _check_empty(home: Home) -> None:
    if found := sorted(p.name for p in home.path.glob("*") if p.name not in _NOT_CONTENT):
        raise FailedPrecondition(
            f"{home.path} is not empty (it has {one_line(encodable(found[0]), 60)}), so nothing was"
            " restored; move it away, or set SHIFTBOSS_HOME to a new folder."
        )


@contextlib.contextmanager
def _staging(home: Home) -> Iterator[Home]:
    """Lock the home and yield a staging folder. Then remove it, and empty folders made for it."""
    made = list(itertools.takewhile(lambda p: not p.exists(), (home.path, *home.path.parents)))
    staging = Home(home.path / _STAGING_FOLDER)
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FailedPrecondition(
            f"Another restore into {home.path} is under way; wait for it."
        ) from None
    try:
        shutil.rmtree(staging.path, ignore_errors=True)  # Left by a restore that was killed.
        staging.path.mkdir(mode=0o700)
        yield staging
    finally:
        shutil.rmtree(staging.path, ignore_errors=True)
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()
        os.close(descriptor)


def _adapt(file: Path, staging: Home, manifest: Manifest, moves: dict[str, str]) -> None:
    try:
        service_data.adapt_data(staging, manifest.folders, moves)
    except ShiftbossError as error:
        if error.reason == NEWER:
            raise newer(file, manifest.shiftboss_version) from None
        if error.reason == DAMAGED:
            cause = str(error).partition(" and was left")[0].removeprefix(f"{staging.path}/")
            raise InvalidArgument(
                f"In {file}, {cause}, so nothing was restored; use another backup."
            ) from None
        raise
    # The backup already serves as the pre-upgrade copy.
    shutil.rmtree(staging.path / COPIES, ignore_errors=True)


def _move_in(staging: Home, home: Home, manifest: Manifest) -> None:
    entries = [
        path for path in staging.path.iterdir() if path.name not in (*_NOT_CONTENT, HOLD_FILE)
    ]
    for path in entries:
        flush(path)
    home.create()
    # Write the hold file first, so that a home left incomplete by a power cut starts no task.
    write_private(home.path / HOLD_FILE, manifest.to_json())
    for path in entries:
        path.rename(home.path / path.name)
    flush(home.path)
