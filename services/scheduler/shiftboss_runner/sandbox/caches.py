"""Gives each project package caches of its own, so that a task can poison no other's."""

import hashlib
import os
from pathlib import Path

from shiftboss_common.home import Home
from shiftboss_runner.sandbox.spec import Grant, Mount

FOLDER = "caches"
_IN_HOME = (".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg")


def folder_of(home: Home, project: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    return home.path / FOLDER / f"{project.name}-{digest}"


def grant(home: Home, project: Path, user_home: Path) -> Grant:
    mounts = []
    for name in _IN_HOME:
        # Not nested, so that a task cannot replace a folder on the way to one with a link.
        source = folder_of(home, project) / name.lstrip(".").replace("/", "-")
        source.mkdir(mode=0o700, parents=True, exist_ok=True)
        mounts.append(Mount(user_home / name, source, writable=True))
    return Grant(mounts)
