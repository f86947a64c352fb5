"""Makes the repositories that a task has made among its files safe for the user's git.

`git status` enters a submodule, and a shell's prompt runs git in any folder. So their hooks, and
all settings that could name a program, are renamed. No sandbox may be using the files meanwhile.
"""

import asyncio
import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git import harmless
from shiftboss_runner.sandbox.git.harmless import Stock
from shiftboss_runner.sandbox.git.loans import SHOWN_IN, Loan
from shiftboss_runner.sandbox.git.renames import Renames
from shiftboss_runner.sandbox.git.untrusted import Folder

_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_DISABLED = re.compile(r"\.disabled-[0-9a-f]{6}$")
_ALTERNATES = "objects/info/alternates"
_MAX_POINTER_BYTES = 8192


def find(top: Path) -> Iterator[Path]:
    """Yield the folders that have a `.git` of any kind, the outer ones first."""
    for folder, inner, files in os.walk(top):
        # On a disk that ignores case, git also finds a `.GIT`.
        if ".git" in map(str.lower, (*inner, *files)) and os.path.lexists(Path(folder, ".git")):
            yield Path(folder)
        inner[:] = sorted(set(inner) - _NOT_SEARCHED)


async def new_repositories(top: Path, lent: Sequence[Loan], known: Collection[Path]) -> list[Path]:
    linked = [loan.top / path for loan in lent for path in await _links(loan.real_git())]
    found = {*await asyncio.to_thread(lambda: list(find(top))), *linked} - set(known)
    return sorted(path for path in found if _is_real(path) and os.path.lexists(path / ".git"))


async def disarm_worktree(top: Path, lent: Sequence[Loan], known: Collection[Path]) -> list[str]:
    """Handle all the repositories in a task's worktree but the `known` ones. Return notes."""
    disarming = Disarming(renames := Renames(top), lent)
    await disarming.repositories(await new_repositories(top, lent, known), known)
    notes = [f"{path} led to another repository, so it was removed." for path in disarming.removed]
    if names := ", ".join(str(path.relative_to(top)) for path in renames.paths):
        notes.append(
            "The task made repositories that could make your git run its code, so these were"
            f" renamed to end in {renames.suffix}: {names}."
        )
    return notes


@dataclass
class Disarming:
    renames: Renames
    lent: Sequence[Loan]
    # These two are given in place, where the user may have made a repository, and nothing is lost.
    stock: Stock | None = None
    writable: Sequence[Path] = ()
    removed: list[Path] = field(default_factory=list)

    async def repositories(self, folders: Sequence[Path], known: Collection[Path]) -> None:
        pointers: dict[Path, Path] = {}  # By checkout, a git folder inside another new one.
        for folder in reversed(folders):  # An inner one's git folder may be inside an outer one's.
            if _is_folder(folder / ".git"):
                continue
            if not (named := _named_by(folder)):
                self._drop(folder / ".git")
            elif self.stock and any(one / ".git" in named.parents for one in folders):
                pointers[folder] = named
            elif self._is_out_of_reach(named, known) and _is_for(named, folder):
                continue  # Only the user can have made it name this checkout.
            elif not await asyncio.to_thread(_embed, folder, named, self.renames.top, self.lent):
                self._drop(folder / ".git")
        done: list[Path] = []
        for folder in (one for one in folders if _is_folder(one / ".git")):
            for git_folder in await asyncio.to_thread(self._git_folders, folder / ".git"):
                checkouts = [one for one, named in pointers.items() if named == git_folder]
                is_own = git_folder == folder / ".git"
                await self._git_folder(git_folder, [folder] * is_own + checkouts, done, pointers)
                done.append(git_folder)
        for folder in (one for one, named in pointers.items() if named not in done):
            self._drop(folder / ".git")

    def hooks(self, folder: Path) -> None:
        """Rename the hooks in a real folder that are not stock."""
        _make_readable(folder)
        own, stock = Folder(folder), self.stock
        for path in sorted(folder.iterdir()):
            if path.suffix == ".sample" or _DISABLED.search(path.name):
                continue
            if not (stock and stock.has_hook(own, path.name)):
                self.renames.add(path)

    async def settings(self, file: Path, checkouts: Sequence[Path] = ()) -> None:
        """Replace a file of settings by its harmless ones, if it has others."""
        if not os.path.lexists(file):
            return
        entries = await harmless.entries_of(Git(file.parent, {}), file) if file.is_file() else None
        plain = harmless.settings_among(entries or [])

        def stays(key: str, value: str) -> bool:
            if key == "core.worktree":  # A submodule's.
                return Path(os.path.realpath(file.parent / value)) in checkouts
            is_stock = self.stock is not None and self.stock.has_setting(key, value, checkouts)
            return is_stock or (key, value) in plain

        if (kept := [entry for entry in entries or () if stays(*entry)]) != entries:
            self.renames.add(file, worktree_settings.as_file(kept) or None)

    async def _git_folder(
        self,
        folder: Path,
        checkouts: Sequence[Path],
        done: Collection[Path],
        pointers: Mapping[Path, Path],
    ) -> None:
        """Rename what would make git run a program, or use another place."""
        own = Folder(folder)
        if own.status("commondir") and not (
            own.read("commondir") == b"../..\n" and folder.parents[1] in done
        ):
            self.renames.add(folder / "commondir")
        if own.status(".husky"):  # Without a checkout, core.hooksPath starts from here.
            self.renames.add(folder / ".husky")
        if _is_folder(folder / "hooks"):
            self.hooks(folder / "hooks")
        borrowed = os.fsdecode(own.read(_ALTERNATES) or b"").splitlines()
        if not all(os.path.normpath(line).startswith(f"{SHOWN_IN}/") for line in borrowed):
            self.renames.add(folder / _ALTERNATES)
        # Its worktrees share its settings, and each has its own folder of husky's hooks.
        linked = [one for one, named in pointers.items() if named.parents[1] == folder]
        linked = [one for one in linked if (pointers[one] / "commondir").exists()]
        for name in ("config", "config.worktree"):
            await self.settings(folder / name, [*checkouts, *linked])

    def _git_folders(self, top: Path) -> list[Path]:
        """Drop a git folder's links. Return it, with those of its submodules and worktrees."""
        found = [top]
        _make_readable(top)
        for folder, inner, files in os.walk(top):
            names = {*inner, *files}
            folded = set(map(str.casefold, names))
            if "head" in folded and folded & {"objects", "commondir"} and Path(folder) != top:
                found.append(Path(folder))
            for path in (Path(folder, name) for name in names):
                if _is_folder(path):
                    _make_readable(path)
                elif path.is_symlink() or not path.is_file():
                    owner = next(one for one in reversed(found) if one in path.parents)
                    if not (self.stock and self.stock.has_special(path, owner)):
                        self._drop(path)
        return found

    def _is_out_of_reach(self, git_folder: Path, known: Collection[Path]) -> bool:
        if not self.stock:
            return False
        is_covered = any(one / ".git" in git_folder.parents for one in known)
        # By inode, since a disk that ignores case has many paths to one folder.
        around = filter(os.path.exists, (git_folder, *git_folder.parents))
        pairs = itertools.product(around, filter(os.path.exists, self.writable))
        return is_covered or not any(one.samefile(other) for one, other in pairs)

    def _drop(self, path: Path) -> None:
        if self.stock:
            self.renames.add(path)
            return
        path.unlink()  # Under another name, it would be committed.
        if path.name == ".git":
            self.removed.append(path)


async def _links(real: Git) -> list[str]:
    entries = (await real("ls-files", "--stage", "-z")).fields
    return [entry.split("\t", 1)[1] for entry in entries if entry.startswith("160000 ")]


def _is_real(path: Path) -> bool:
    return Path(os.path.realpath(path)) == path


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _named_by(folder: Path) -> Path | None:
    """Return the git folder that a `.git` file names, unless that is reached through a link."""
    if not (text := os.fsdecode(Folder(folder).read(".git", _MAX_POINTER_BYTES) or b"")):
        return None
    written = folder / text.removeprefix("gitdir: ").rstrip("\r\n")
    named = Path(os.path.normpath(written))
    return named if "\0" not in text and Path(os.path.realpath(written)) == named else None


def _embed(folder: Path, named: Path, top: Path, lent: Sequence[Loan]) -> bool:
    """Replace a `.git` file by the task's git folder that it names. Return whether it is safe."""
    entry, source = folder / ".git", named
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


def _make_readable(folder: Path) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(0o700)
