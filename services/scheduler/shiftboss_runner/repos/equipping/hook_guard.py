"""Undoes what a command in a worktree does to the hooks and settings that all worktrees share.

`pre-commit install` writes the worktree's Python into the user's hook, and husky points
`core.hooksPath` at a folder that only the worktree has. Only a change that depends on one of
Shiftboss's worktrees is undone, since the user may change anything else at any time.
"""

import asyncio
import contextlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss_common import worktree_folders
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_common.logs import log
from shiftboss_common.text.units import MIB
from shiftboss_runner.host import layouts
from shiftboss_runner.repos.equipping import git_settings
from shiftboss_runner.repos.equipping.git_settings import HOOKS_PATH, Settings
from shiftboss_runner.repos.restoring import relinking

_RECORD = "shiftboss-hooks.json"
_MAX_HOOK_BYTES = MIB
# No installer writes these. A person may well add a worktree as a remote.
_UNGUARDED = re.compile(r"(remote|branch|submodule|safe|user|http|url|credential)\.")
_BACKUP_SUFFIXES = (".legacy", ".old")  # Installers move a hook that is in their way to these.


@dataclass
class _Record:
    """The hooks and settings as they last were without depending on a worktree."""

    hooks: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # The hooks that are symbolic links.
    settings: Settings = field(default_factory=dict)


async def protect(git: Git, lock: asyncio.Lock) -> None:
    """Undo such changes, and record the rest as the user's. `lock` is the repository's.

    Call it both before and after commands run in a worktree.
    """
    try:
        async with lock:
            await _protect(git)
    except (ShiftbossError, OSError) as error:  # The task's work matters more, and must be saved.
        log.warning("could not protect a repository's hooks", path=git.directory, cause=str(error))


async def _protect(git: Git) -> None:
    common = Path((await git("rev-parse", "--path-format=absolute", "--git-common-dir")).text)
    checkout, file = layouts.checkout(git.directory), common / _RECORD
    settings = await git_settings.read(git, "--local")
    settings = {key: values for key, values in settings.items() if not _UNGUARDED.match(key)}
    known = None
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        known = _Record(**json.loads(file.read_bytes()))
    before, worktrees = known or _Record(settings=settings), _worktrees(common)
    for top, entry in worktrees.items():
        for key in sorted(_depending_on(top, settings, before.settings)):
            await _move_setting(git, key, settings, before.settings, [entry])
    is_users = any(_has_hooks(top, settings) for top in layouts.users_checkouts(git.directory))
    if not is_users and settings.get(HOOKS_PATH) != before.settings.get(HOOKS_PATH):
        if entries := [entry for top, entry in worktrees.items() if _has_hooks(top, settings)]:
            await _move_setting(git, HOOKS_PATH, settings, before.settings, entries)
        # An installer sets the path before it makes the folder, so it may yet turn out to be one's.
        _copy_setting(HOOKS_PATH, before.settings, settings)
    folder = common / "hooks"
    for top in worktrees:
        _restore_hooks(folder, known, checkout, top)
    if (now := _Record(*_read_hooks(folder), settings)) != known:
        write_private(file, json.dumps(asdict(now)).encode())


def _worktrees(common: Path) -> dict[Path, Path]:
    """Return Shiftboss's worktrees, each with its git folder."""
    found = {}
    for entry in common.glob("worktrees/*"):
        with contextlib.suppress(FileNotFoundError):
            top = Path(os.path.normpath(entry / relinking.named_in(entry / "gitdir"))).parent
            if (entry / layouts.OWNER_FILE).exists() or worktree_folders.is_for_checks(top.name):
                found[top] = entry
    return found


def _mention_of(worktree: Path) -> re.Pattern[str]:
    return re.compile(rf"{re.escape(str(worktree))}(?![\w-])")


def _depending_on(worktree: Path, now: Settings, before: Settings) -> set[str]:
    """Return the changed settings that name a worktree."""
    changed = {key for key in now if now[key] != before.get(key)}
    moved = {key for key in changed if any(map(_mention_of(worktree).search, now[key]))}
    # Half of a new filter would be worse than none.
    sections = {key.rpartition(".")[0] for key in moved if key.count(".") > 1}
    return moved | {key for key in changed if key.rpartition(".")[0] in sections}


async def _move_setting(
    git: Git, key: str, now: Settings, before: Settings, entries: list[Path]
) -> None:
    """Move a change into the own settings in these git folders, and update `now`."""
    for entry in entries:
        with (entry / worktree_settings.OWN).open("ab") as own:
            own.write(worktree_settings.as_file((key, value) for value in now[key]))
    await git("config", "--local", "--unset-all", key)
    for value in before.get(key, ()):
        await git("config", "--local", "--add", key, value)
    _copy_setting(key, before, now)


def _has_hooks(top: Path, settings: Settings) -> bool:
    """Return whether `core.hooksPath` is unset, or leads somewhere from this checkout."""
    return all(os.path.lexists(top / os.path.expanduser(p)) for p in settings.get(HOOKS_PATH, ()))  # noqa: PTH111


def _copy_setting(key: str, source: Settings, target: Settings) -> None:
    target.pop(key, None)
    target.update({key: source[key]} if key in source else {})


def _read_hooks(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Return the text of each executable hook, and the target of each link."""
    hooks, links = {}, {}
    for path in folder.glob("*"):
        if path.is_symlink():
            links[path.name] = str(path.readlink())
        elif path.suffix != ".sample" and path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                if len(text := file.read(_MAX_HOOK_BYTES)) < _MAX_HOOK_BYTES:
                    hooks[path.name] = os.fsdecode(text)
    return hooks, links


def _restore_hooks(folder: Path, known: _Record | None, checkout: Path, worktree: Path) -> None:
    hooks, links = _read_hooks(folder)
    mention, now = _mention_of(worktree), hooks | links
    for name, text in now.items():
        if not mention.search(text):
            continue
        if known is None:  # What the hook was is lost, so the checkout's own tools must serve.
            _put(folder / name, mention.sub(lambda _: str(checkout), text), is_link=name in links)
        elif (was := (known.hooks | known.links).get(name)) is None:
            (folder / name).unlink(missing_ok=True)
        else:
            _put(folder / name, was, is_link=name in known.links)
            for backup in (name + suffix for suffix in _BACKUP_SUFFIXES):
                if now.get(backup) == was and backup not in known.hooks | known.links:
                    (folder / backup).unlink()


def _put(hook: Path, text: str, *, is_link: bool) -> None:
    new = hook.with_name(f"{hook.name}.shiftboss")
    new.unlink(missing_ok=True)
    if is_link:
        new.symlink_to(text)
    else:
        new.write_bytes(os.fsencode(text))
        new.chmod(0o755)
    new.replace(hook)
