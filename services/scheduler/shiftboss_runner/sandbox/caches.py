"""Gives each project package caches of its own, so that a task can poison no other's."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path, PurePath

from shiftboss_common.home import Home
from shiftboss_common.text.units import MIB
from shiftboss_runner.sandbox import task_files
from shiftboss_runner.sandbox.spec import Grant, Mount

FOLDER = "caches"
_LOCK = "lock"
_IN_HOME = (
    *(".cache", ".npm", ".yarn/berry/cache", ".bun/install/cache", ".cargo/registry", ".cargo/git"),
    *("go/pkg", ".m2/repository", ".gradle/caches", ".gradle/wrapper", ".nuget/packages"),
    ".local/share/uv/python",
)
# Folders of programs that the user has downloaded. Each shows read-only, and more can be added.
_DOWNLOADS = (
    *(".local/share/uv/python", ".cache/ms-playwright", ".cache/puppeteer/chrome"),
    *(".cache/Cypress", ".cache/node/corepack/v1/pnpm", ".cache/node/corepack/v1/yarn"),
    ".cache/pre-commit",
)
_PRE_COMMIT_INDEX = ".cache/pre-commit/db.db"
_MAX_INDEX_BYTES = 10 * MIB
_DOWNLOAD_SECONDS = 600  # Another task may be about to fill a newer folder.
_MAX_DOWNLOADS = 100  # In each folder, since every mount adds to the time of a start.


def folder_of(home: Home, project: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    return home.path.resolve() / FOLDER / digest


@contextlib.contextmanager
def in_use(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / _LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def is_in_use(folder: Path) -> bool:
    with (folder / _LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def grant(folder: Path, user_home: Path) -> Grant:
    mounts = []
    for name in _IN_HOME:
        # Not nested, so that a task cannot replace a folder on the way to one with a link.
        source = folder / name.lstrip(".").replace("/", "-")
        source.mkdir(exist_ok=True)
        mounts.append(Mount(user_home / name, source, writable=True))
    mounts += [Mount.of(path) for name in _DOWNLOADS for path in _newest_in(user_home / name)]
    with contextlib.suppress(OSError):
        if (status := (index := user_home / _PRE_COMMIT_INDEX).stat()).st_size < _MAX_INDEX_BYTES:
            copy = PurePath(_PRE_COMMIT_INDEX.lstrip("."))
            task_files.write_if_older(folder, copy, index.read_bytes(), status.st_mtime)
    _remove_stale_mount_points(mounts, user_home)
    # A hard link cannot cross a mount, and uv would warn of that each time.
    variables = {"UV_LINK_MODE": "copy", "GOMODCACHE": str(user_home / "go/pkg/mod")}
    return Grant(mounts, variables=variables)


def _remove_stale_mount_points(mounts: list[Mount], user_home: Path) -> None:
    """Remove the empty folder that a download has left, which would look like a broken one."""
    for shown in (user_home / name for name in _DOWNLOADS):
        cache = next(mount for mount in mounts if shown.is_relative_to(mount.path))
        assert cache.source is not None
        if (folder := cache.source / shown.relative_to(cache.path)) == folder.resolve():
            for point in folder.glob("[!.]*"):
                with contextlib.suppress(OSError):  # It is not empty.
                    if not (shown / point.name).exists() and _is_old(point):
                        point.rmdir()


def _is_old(path: Path) -> bool:
    return time.time() - path.lstat().st_mtime > _DOWNLOAD_SECONDS


def _newest_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        found = [path for path in folder.glob("[!.]*") if path.is_dir()]
        return sorted(found, key=lambda path: -path.stat().st_mtime)[:_MAX_DOWNLOADS]
    return []
