"""Writes a backup, completely or not at all."""

import contextlib
import gzip
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from shiftboss_cli.daemon.backups import contents, snapshots
from shiftboss_cli.daemon.backups.archive import CHUNK_BYTES, Archive
from shiftboss_cli.daemon.backups.manifest import HOME, MANIFEST, Manifest
from shiftboss_common.db.schema import flush
from shiftboss_common.disks import disk_full, is_disk_full
from shiftboss_common.errors import AlreadyExists, FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_runner.backups import planning

_COMPRESSION = 1  # Higher levels take several times as long, and save a tenth.


def write_backup(home: Home, file: Path) -> list[Path]:
    """Write the backup. Return the tasks' files that were skipped for lack of read permission."""
    if os.path.lexists(file):
        raise _taken(file)
    if not file.parent.is_dir():
        raise FailedPrecondition(f"There is no folder {file.parent}; make it, or name another.")
    if not snapshots.databases_of(home):
        raise FailedPrecondition(
            f"No server has run in {home.path}, so there is nothing to back up; run this on the"
            " server's machine, or check SHIFTBOSS_HOME."
        )
    try:
        with (
            tempfile.TemporaryDirectory(dir=file.parent, prefix=".shiftboss-backup-") as folder,
            _place_for_spool(home, Path(folder)) as spool,
        ):
            draft = Path(folder).resolve() / "draft"
            unreadable = _write(home, draft, spool)
            _publish(draft, file)
    except OSError as error:
        raise disk_full(file) if is_disk_full(error) else error from None
    return unreadable


@contextlib.contextmanager
def _place_for_spool(home: Home, fallback: Path) -> Iterator[Path]:
    """Yield a temporary folder for the spool's snapshot.

    Hard links need the home's own file system. If that is full, use `fallback`.
    """
    try:
        place = tempfile.TemporaryDirectory(dir=home.folder(contents.SCRATCH), prefix="backup-")
    except OSError:
        place = tempfile.TemporaryDirectory(dir=fallback)
    with place as folder:
        yield Path(folder)


def _write(home: Home, draft: Path, spool: Path) -> list[Path]:
    folder, copies, top = draft.parent, draft.with_name("databases"), home.path.resolve()
    copies.mkdir()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    snapshots.take(home, copies, spool)
    folders = {path.name: str(path.resolve()) for path in sorted(top.iterdir()) if path.is_dir()}
    manifest = Manifest(version("shiftboss"), now, folders).to_json()
    draft.touch(mode=0o600)
    with (
        draft.open("wb") as raw,
        gzip.GzipFile("", "wb", _COMPRESSION, raw) as packed,
        tarfile.TarFile(fileobj=packed, mode="w", copybufsize=CHUNK_BYTES) as tar,
        tempfile.TemporaryFile(dir=folder) as sums,
    ):
        archive = Archive(tar, sums, folder)
        archive.add_own(MANIFEST, manifest)
        archive.take(PurePosixPath(), top, top.stat())
        for copy in sorted(copies.iterdir()):
            archive.take_snapshot(copy)
            copy.unlink()
        archive.take(PurePosixPath(contents.SPOOL), spool, spool.stat())
        contents.Walk(archive.take).folder(spool, PurePosixPath(contents.SPOOL))
        unreadable = _take_home(archive, top, folder)
        archive.finish()
    flush(draft)
    return unreadable


def _take_home(archive: Archive, top: Path, own_folder: Path) -> list[Path]:
    """Add the home's remaining files, and return the paths that could not be read."""
    plans: list[tuple[PurePosixPath, Path, os.stat_result, planning.WorktreePlan]] = []

    def take(name: PurePosixPath, path: Path, status: os.stat_result) -> None:
        if contents.is_beside_worktrees(name) and planning.is_record(path):
            return  # A fresh record is written below.
        archive.take(name, path, status)
        if contents.is_worktree(name) and stat.S_ISDIR(status.st_mode):
            plans.append((name, path, status, plan := planning.plan(path)))
            walk.skipped |= plan.skipped

    walk = contents.Walk(take, {own_folder})
    walk.folder(top, PurePosixPath())
    for name, path, status, plan in plans:
        # Files missing from the backup must not be mistaken for files that the task deleted.
        whole = _is_still(path, status) and not any(path in p.parents for p in walk.unreadable)
        file_name, content = plan.record_file(path, whole=whole)
        archive.add_own(str(HOME / name.with_name(file_name)), content)
    return walk.unreadable


def _is_still(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.lstat(), status)
    except OSError:
        return False


def _publish(draft: Path, file: Path) -> None:
    try:
        os.link(draft, file)
    except FileExistsError:
        raise _taken(file) from None
    except OSError:  # A file system without hard links, such as FAT.
        file.touch(mode=0o600, exist_ok=False)
        draft.replace(file)
    flush(file.parent)


def _taken(file: Path) -> AlreadyExists:
    return AlreadyExists(f"{file} is there already, and was left as it is; name a new file.")
