"""The rules for what a sandbox may read and write."""

import os
import shlex
from collections.abc import Mapping, Set
from pathlib import Path

from shiftboss_common import worktree_folders
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_runner.host import layouts, projects, search_paths
from shiftboss_runner.sandbox import (
    accounts,
    caches,
    java_settings,
    macos,
    mounts,
    secret_files,
    tool_settings,
    tools,
)
from shiftboss_runner.sandbox.macos import projection
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))


def check_directory(top: Path, user_home: Path) -> None:
    """Raise if a task that may write a folder could get at the user's shell or credentials."""
    real = top.resolve()
    if real in (user_home.resolve(), Path("/")) or secret_files.is_in_home(real, user_home):
        raise FailedPrecondition(
            f"A sandbox cannot protect you from a task that may write all of {top}; give the task"
            " a directory of its own, or use --no-sandbox."
        )


def prepare(
    request: Request, grant: Grant, home: Home, inherited: Mapping[str, str], tokens: Set[Path]
) -> list[Mount]:
    """Make the task's own folders, and return the sandbox's mounts, which never show `tokens`."""
    check_directory(request.top, request.home)
    if home.path.resolve() == request.top.resolve():
        raise FailedPrecondition(
            f"{request.top} is Shiftboss's home; give the task another directory."
        )
    own = _own_folders(request)
    of_task, allowed = _of_task(request, home), _allowed(request)
    writable = [mount.path for mount in (*of_task, *allowed) if mount.writable]
    untrusted = [*writable, *(Path(os.path.realpath(path)) for path in writable)]
    # What lies in a writable folder shows already, and the task could make it a link to a secret.
    allowed = [m for m in allowed if not any(folder in m.path.parents for folder in untrusted)]
    for mount in allowed:
        _check_has_no_token(mount, request, tokens)
    found = tools.find(
        request.variables, request.users_path, grant.programs, request.home, untrusted
    )
    if proxy := grant.variables.get("https_proxy"):
        java_settings.write(request.home, request.private_home, proxy)
    certificates = tool_settings.copy(request.home, request.private_home, inherited)
    found |= {path for path in certificates if not any(map(path.is_relative_to, untrusted))}
    # A set-up may copy or link from the user's checkout.
    shown = [*map(Path, tools.SYSTEM), *found, layouts.checkout(request.project)]
    hidden = secret_files.find(request.home, inherited) | {
        *tokens,
        *worktree_folders.existing(home),
    }
    if macos.is_here():
        shown += map(Path, projection.SYSTEM)
        hidden |= {path.resolve() for path in map(Path, projection.HIDDEN) if path.exists()}
    else:
        own += accounts.mounts(request.private)
    granted = [*own, *of_task, *grant.mounts, *allowed]
    arranged = mounts.arrange(map(Mount.of, shown), granted, hidden)
    if macos.is_here():
        projection.make_links(arranged)
    else:
        cache = caches.folder_of(home, request.project)
        mounts.make_mount_points(arranged, [request.private.resolve(), cache])
    return arranged


def _own_folders(request: Request) -> list[Mount]:
    """Return the task's home and /tmp. They are on disk, since a tmpfs would count as memory."""
    sources = dict.fromkeys(_TEMPORARY, request.private / "tmp")
    sources |= dict.fromkeys((request.home, request.home.resolve()), request.private_home)
    for source in sources.values():
        source.mkdir(mode=0o700, parents=True, exist_ok=True)
    return [Mount(path, source, writable=True) for path, source in sources.items()]


def _allowed(request: Request) -> list[Mount]:
    found, lists = [], request.allowances
    for flag, names in (("--read", lists.read_paths), ("--write", lists.write_paths)):
        for name in names:
            path = request.home / name.removeprefix("~/")  # An absolute path stays as it is.
            if path.resolve() == request.home.resolve():
                raise FailedPrecondition(
                    "A sandbox has a home folder of its own, so the project cannot allow all of"
                    f" yours; run `shiftboss project disallow {flag} {shlex.quote(name)}`."
                )
            found.append(Mount.of(path, writable=flag == "--write"))
    return found


def _check_has_no_token(allowed: Mount, request: Request, tokens: Set[Path]) -> None:
    """A folder above them is fine, since what is hidden stays so inside it."""
    if any(map(Path(os.path.realpath(allowed.path)).is_relative_to, tokens)):
        lists = request.allowances
        flag, names = (
            ("--write", lists.write_paths) if allowed.writable else ("--read", lists.read_paths)
        )
        name = next(n for n in names if request.home / n.removeprefix("~/") == allowed.path)
        raise FailedPrecondition(
            "A sandbox never shows Shiftboss's home or a token's file, so the project cannot allow"
            f" {name}; run `shiftboss project disallow {flag} {shlex.quote(name)}`."
        )


def _of_task(request: Request, home: Home) -> list[Mount]:
    found = [Mount.of(home.path / "adapters"), Mount.of(request.folder / "command")]
    if request.task.worktree:  # `pip install` writes to the worktree's overlay.
        for front in search_paths.fronts_of(request.top):
            found += [Mount.of(front, writable=True), Mount.of(front / search_paths.SOURCE)]
    elif not (file := request.top / projects.FILE).is_symlink():
        found.append(Mount.of(file))  # Its set_up would run unconfined for a later shell task.
    # An orchestrator could plant git settings there, and then queue a task that has them read.
    only_reads = request.task.orchestrator or is_reviewer(request.task)
    return [*found, Mount.of(request.top, writable=not only_reads)]
