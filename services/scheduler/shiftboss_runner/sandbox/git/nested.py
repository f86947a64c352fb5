"""Makes the repositories that a task has made among its files safe for the user's git.

`git status` enters a submodule, and a shell's prompt runs git in any folder. So their hooks, and
all settings that could name a program, are set aside. No sandbox may be using the files meanwhile.
"""

import asyncio
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git.loans import SHOWN_IN, Loan
from shiftboss_runner.sandbox.git.untrusted import Folder

_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|ignorecase|symlinks|precomposeunicode|bare)"
    r"|core\.logallrefupdates|extensions\.(objectformat|refstorage)|user\.(name|email)|remote\..+\.(url|fetch)"
    r"|branch\..+\.(remote|merge)|submodule\..+\.(url|active)"
)
_RISKY = ("commondir", "config.worktree", "modules")
_ALTERNATES = "objects/info/alternates"
_MAX_POINTER_BYTES = 8192


def find(top: Path) -> Iterator[Path]:
    """Yield the folders that have a `.git` of any kind, the outer ones first."""
    for folder, inner, files in os.walk(top):
        if ".git" in inner or ".git" in files:
            yield Path(folder)
        inner[:] = sorted(set(inner) - _NOT_SEARCHED)


async def disarm(git: Git, lent: Sequence[Loan], known: Collection[Path]) -> list[str]:
    """Handle all the repositories below a checkout's top but the `known` ones. Return notes."""
    top, notes = git.directory, []
    linked = [loan.top / path for loan in lent for path in await _links(loan.real_git())]
    found = {*await asyncio.to_thread(lambda: list(find(top))), *linked} - set(known)
    folders = sorted(path for path in found if _is_real(path) and os.path.lexists(path / ".git"))
    for folder in reversed(folders):  # An inner one's git folder may be inside an outer one's.
        if not await asyncio.to_thread(_embed, folder, top, lent):
            (folder / ".git").unlink()
            notes.append(f"{folder}/.git led to another repository, so it was removed.")
    for entry in (folder / ".git" for folder in folders if (folder / ".git").is_dir()):
        moved = await asyncio.to_thread(_strip, entry)
        if moved := [*moved, *await _keep_harmless_settings(git.at("/"), entry)]:
            notes.append(
                f"{entry} was made while the task ran, and could make your git run its code. So"
                f" these in it were renamed: {', '.join(moved)}."
            )
    return notes


async def _links(real: Git) -> list[str]:
    entries = (await real("ls-files", "--stage", "-z")).fields
    return [entry.split("\t", 1)[1] for entry in entries if entry.startswith("160000 ")]


def _is_real(path: Path) -> bool:
    return Path(os.path.realpath(path)) == path


def _embed(folder: Path, top: Path, lent: Sequence[Loan]) -> bool:
    """Replace a `.git` file by the task's git folder that it names. Return whether it is safe."""
    entry = folder / ".git"
    if entry.is_dir() and not entry.is_symlink():
        return True
    if not (text := os.fsdecode(Folder(folder).read(".git", _MAX_POINTER_BYTES) or b"")):
        return False
    written = folder / text.removeprefix("gitdir: ").rstrip("\r\n")
    source = named = Path(os.path.normpath(written))
    if Path(os.path.realpath(written)) != named:
        return False
    covering = (loan for loan in lent if named.is_relative_to(loan.common))
    if loan := max(covering, key=lambda loan: loan.common, default=None):
        if named.exists():
            return _is_for(named, folder)  # The user may have added it meanwhile.
        source = loan.private.path.resolve() / named.relative_to(loan.common)
        if not (_is_real(source) and (source / "objects").is_dir()):
            return True  # Such as a worktree of the private repository. Outside, it leads nowhere.
    elif not (top in named.parents and "modules" in named.parts and (named / "objects").is_dir()):
        return False
    if folder.is_relative_to(source):
        return False
    entry.unlink()
    shutil.move(source, entry)
    return True


def _is_for(git_folder: Path, checkout: Path) -> bool:
    """Return whether a git folder names a checkout as its own, as a worktree's or a submodule's."""
    own = Folder(git_folder)
    named = [os.fsdecode(own.read("gitdir") or b"").strip().removesuffix(".git")]
    named += re.findall(r"^\tworktree = (.*)", os.fsdecode(own.read("config") or b""), re.MULTILINE)
    return checkout in (Path(os.path.normpath(git_folder / path)) for path in named if path)


def _strip(git_folder: Path) -> list[str]:
    """Rename what would make git run a program, or use another place. Return the new names."""
    own = Folder(git_folder)
    _make_readable(git_folder)
    for folder, inner, files in os.walk(git_folder):
        for path in (Path(folder, name) for name in (*inner, *files)):
            if path.is_symlink() or not (path.is_dir() or path.is_file()):
                path.unlink()
            elif path.is_dir():
                _make_readable(path)
    risky = list(filter(own.status, _RISKY))
    if any(not name.endswith(".sample") for name in own.files("hooks")):
        risky.append("hooks")
    borrowed = os.fsdecode(own.read(_ALTERNATES) or b"").splitlines()
    if not all(os.path.normpath(line).startswith(f"{SHOWN_IN}/") for line in borrowed):
        risky.append(_ALTERNATES)
    return [set_aside(own, name) for name in risky]


async def _keep_harmless_settings(git: Git, git_folder: Path) -> list[str]:
    own, file = Folder(git_folder), ("--file", str(git_folder / "config"), "--no-includes")
    listed = await git("config", *file, "--list", "-z", check=False)
    entries = [entry.partition("\n")[::2] for entry in listed.fields]
    kept = [(key, value) for key, value in entries if _HARMLESS.fullmatch(key)]
    if not own.status("config") or (kept == entries and not listed.code):
        return []
    moved = set_aside(own, "config")
    own.write("config", worktree_settings.as_file(kept))
    return [moved]


def _make_readable(folder: Path) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(0o700)


def set_aside(own: Folder, name: str) -> str:
    new = f"{name}.disabled-{os.urandom(3).hex()}"
    own.rename(name, new.rpartition("/")[2])
    return new
