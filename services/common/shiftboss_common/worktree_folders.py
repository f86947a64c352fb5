"""The folders that hold a home's worktrees.

Makefiles and many scripts use their directory unquoted, and so break on a path with a space, like
that of the default home on macOS. Such a home keeps its new worktrees in a folder outside it. A
link in the home names that folder, so it is found again whatever happens to $HOME or to the home.
"""

import contextlib
import hashlib
import itertools
import os
import re
from pathlib import Path

from shiftboss_common.home import Home

INSIDE = "worktrees"
OUTSIDE = "worktrees-outside"
NAMES = (INSIDE, OUTSIDE)
# On macOS every user can make a folder here, and nothing cleans it. Linux has no such place:
# /var/tmp loses its old files one by one, and Shiftboss would commit that as a task's work.
SHARED = Path("/Users/Shared")
_SPECIAL = re.compile(r"""[\s'"`\\$#%:;&|()<>*?\[\]]""")  # Special to `make` or to a shell.
_FOR_CHECKS = re.compile(r"checks-[a-z0-9-]*-[0-9a-f]{12}(\..*)?")


def name_for_checks(base_slug: str, digest: str) -> str:
    """Return the name of the worktree in which the merge queue checks a base."""
    return f"checks-{base_slug}-{digest[:12]}"


def is_for_checks(name: str) -> bool:
    """Return whether this is the name of such a worktree, or of a file that belongs to one."""
    return bool(_FOR_CHECKS.fullmatch(name))


def needs_quoting(path: Path) -> bool:
    return bool(_SPECIAL.search(str(path)))


def inside(home: Home) -> Path:
    """Return the real path of the home's own folder, which may be a link to another disk."""
    return Path(os.path.realpath(home.path / INSIDE))


def existing(home: Home) -> list[Path]:
    """Return the real path of each folder that is there."""
    return [Path(os.path.realpath(p)) for name in NAMES if os.path.isdir(p := home.path / name)]  # noqa: PTH112


def current(home: Home) -> Path:
    """Return the folder for new worktrees, as `prepare` last left it."""
    return _outside(home) or inside(home)


def prepare(home: Home) -> Path:
    """Make the folder for new worktrees, and return it."""
    if not _outside(home) and (parent := parent_outside(home)):
        link = home.path / OUTSIDE
        link.unlink(missing_ok=True)
        link.symlink_to(make_outside(home, parent))
    return _outside(home) or home.folder(INSIDE).resolve()


def parent_outside(home: Home) -> Path | None:
    """Return the parent for a folder outside the home, or None if none is needed or possible."""
    if not needs_quoting(inside(home)):
        return None
    parents = (Path(os.path.realpath(path)) for path in (os.path.expanduser("~"), SHARED))  # noqa: PTH111
    return next((p for p in parents if not needs_quoting(p) and os.access(p, os.W_OK)), None)


def make_outside(home: Home, parent: Path) -> Path:
    """Make a new private folder. An earlier home at the same path may still have the first name."""
    digest = hashlib.sha256(os.fsencode(home.path.resolve())).hexdigest()[:8]
    for number in itertools.count(1):
        folder = parent / f".shiftboss-worktrees-{digest}{'' if number == 1 else f'-{number}'}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            break
    return folder


def _outside(home: Home) -> Path | None:
    """Return the folder outside the home, if it exists and this user owns it.

    If it was deleted from a shared location, another user may have created one of the same name.
    """
    with contextlib.suppress(OSError):
        folder = home.path / (home.path / OUTSIDE).readlink()
        if folder.lstat().st_uid == os.geteuid():
            return folder.resolve(strict=True)
    return None
