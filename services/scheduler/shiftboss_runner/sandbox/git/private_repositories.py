"""Makes a checkout's private repository, and says how a sandbox sees it."""

import asyncio
import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftboss_common.git import keys, worktree_settings
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.git import quarantine, settings
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.settings import Entries, Setting
from shiftboss_runner.sandbox.git.untrusted import Folder
from shiftboss_runner.sandbox.spec import Mount

_SHOWN = "shown"  # In the loan's folder. A sandbox can read it.
_SETTINGS = "settings"
# These are in the private repository's own file, where the task's git can change or remove them.
_CHANGEABLE = re.compile(r"(remote|branch|submodule)\..*|core\.sparsecheckout.*|index\.sparse")
_NAMING_FILES = ("core.excludesfile", "core.attributesfile", "commit.template")
_LISTS = ("info/exclude", "info/attributes", "shallow")


async def create(loan: Loan, shown: Sequence[Setting]) -> None:
    """Make the repository, as yet without refs or an index. No sandbox may be using the loan."""
    real = loan.real_git()
    counted, default = await asyncio.gather(
        real("count-objects", "-v"),
        real("symbolic-ref", "-q", "refs/remotes/origin/HEAD", check=False),
    )
    borrowed = re.findall(r"^alternate: (/.*)", counted.text, re.MULTILINE)
    await asyncio.to_thread(_fill, loan, shown, borrowed)
    if default.text:
        loan.private.write("refs/remotes/origin/HEAD", b"ref: " + default.stdout)


def refresh(loan: Loan, shown: Sequence[Setting], *, is_idle: bool) -> None:
    """Give the repository the user's present settings. `is_idle` says that no sandbox uses it."""
    entries = [(one.key, one.value) for one in shown if _is_local(one)]
    entries = [(key, value) for key, value in entries if not _CHANGEABLE.fullmatch(key)]
    write_settings(loan.folder / _SHOWN, _seen(loan, _SHOWN, loan.folder), entries, loan.top)
    _copy_lists(loan)
    if is_idle:  # These were left by a git that was killed.
        names = (*map(loan.in_own, ("index", "HEAD")), "packed-refs", "config")
        for name in (*(f"{name}.lock" for name in names), *loan.private.files("refs")):
            if name.endswith(".lock"):
                loan.private.remove(name)


def copy_hooks(loan: Loan) -> None:
    """Copy the user's hooks. Each is moved in whole, since a stray process could plant a link."""
    private = loan.private
    if not (status := private.status("hooks")) or not stat.S_ISDIR(status.st_mode):
        private.remove("hooks")
        (private.path / "hooks").mkdir()
    draft = loan.folder / "hook"
    for hook in loan.common.glob("hooks/*"):
        private.remove(name := f"hooks/{hook.name}")
        Folder(loan.folder).remove(draft.name)
        if hook.is_symlink() and hook.resolve().is_relative_to(loan.common.parent):
            draft.symlink_to(hook.readlink())
        elif hook.is_dir():
            shutil.copytree(hook, draft, symlinks=True)
        elif hook.is_file() and hook.suffix != ".sample":
            shutil.copy2(hook, draft)
        if os.path.lexists(draft):
            private.move_in(draft, name)


def write_settings(folder: Path, shown_at: Path, entries: Entries, top: Path) -> None:
    """Write settings to a folder that a sandbox sees, with copies of the files that they name."""
    folder.mkdir(parents=True, exist_ok=True)
    named = {
        key: Path(os.path.expanduser(value))  # noqa: PTH111
        for key, value in entries
        if key in _NAMING_FILES
    }
    for key, file in named.items():
        # The task could make a file in its checkout a link to any other.
        if file.is_absolute() and file.is_file() and not _is_among_files(file, top):
            _replace(folder / key, file.read_bytes())
            entries = [*entries, (key, str(shown_at / key))]
    _replace(folder / _SETTINGS, worktree_settings.as_file([*entries, *settings.FIXED]))


def including(shown_at: Path) -> Entries:
    return [("include.path", str(shown_at / _SETTINGS))]


def mounts(loan: Loan) -> Iterator[Mount]:
    """Yield the mounts. Each covers a folder, since a file's mount ends when git replaces it."""
    yield Mount(loan.common, loan.private.path, writable=True)
    if (loan.top / ".git").is_file():
        yield Mount.of(loan.top / ".git")
    yield Mount(loan.shown_at / _SHOWN, loan.folder / _SHOWN)
    for name in ("objects", "lfs/objects"):  # Git LFS looks beside each folder of borrowed objects.
        yield Mount(loan.shown_at / name, loan.common / name)
    for line in (loan.folder / "borrowed").read_bytes().splitlines():
        yield Mount.of(Path(os.fsdecode(line)))


def _seen(loan: Loan, name: str, source: Path) -> Path:
    """Return the path by which a sandbox finds a folder that it borrows."""
    return (source if macos.is_here() else loan.shown_at) / name


def _is_local(setting: Setting) -> bool:
    return setting.scope not in ("system", "global")


def _is_among_files(path: Path, top: Path) -> bool:
    return path.is_relative_to(top) and not path.is_relative_to(top / ".git")


def _fill(loan: Loan, shown: Sequence[Setting], borrowed: list[str]) -> None:
    private, own = loan.private.path, loan.private.path / loan.in_own("")
    for folder in (private / "refs/heads", private / "objects/info", private / "info", own):
        folder.mkdir(parents=True, exist_ok=True)
    (loan.folder / "borrowed").write_bytes(_lines(borrowed))
    alternates = _lines([str(_seen(loan, "objects", loan.common)), *borrowed])
    (private / "objects/info/alternates").write_bytes(alternates)
    # First, so that what the task sets overrides it.
    entries = including(_seen(loan, _SHOWN, loan.folder))
    entries += quarantine.format_settings(loan.record.object_format)
    entries += [(s.key, s.value) for s in shown if _is_local(s) and _CHANGEABLE.fullmatch(s.key)]
    if own == private:
        entries.append(("core.worktree", str(loan.top)))
    else:
        (private / "HEAD").write_bytes(_head_of(loan.common))
        (own / "commondir").write_text("../..\n")
        (own / "gitdir").write_bytes(_lines([str(loan.top / ".git")]))
        keys.copy(loan.own, own)
    (private / "config").write_bytes(worktree_settings.as_file(entries))
    keys.copy(loan.common, private)
    copy_hooks(loan)
    with contextlib.suppress(FileNotFoundError):
        name = loan.in_own("info/sparse-checkout")
        loan.private.write(name, (loan.common / name).read_bytes())


def _copy_lists(loan: Loan) -> None:
    """Copy those that the user has changed, and keep the lines that the task has added."""
    for name in _LISTS:
        real, given = loan.common / name, loan.folder / f"given-{Path(name).name}"
        now, before = (file.read_bytes() if file.exists() else b"" for file in (real, given))
        if now == before:
            continue
        known = {*now.splitlines(), *before.splitlines()}
        own = [line for line in (loan.private.read(name) or b"").splitlines() if line not in known]
        if own:
            loan.private.write(name, b"".join(line + b"\n" for line in (*now.splitlines(), *own)))
        elif now:
            loan.private.write(name, now)
        else:  # Even an empty `shallow` would make the repository a shallow one.
            loan.private.remove(name)
        _replace(given, now)


def _head_of(common: Path) -> bytes:
    """Return the main checkout's HEAD. With reftable, the file has only a placeholder."""
    return (common / "HEAD").read_bytes().replace(b"/.invalid", b"/unknown")


def _replace(file: Path, content: bytes) -> None:
    (draft := file.with_name(f".{file.name}")).write_bytes(content)
    draft.replace(file)


def _lines(values: list[str]) -> bytes:
    return os.fsencode("".join(f"{value}\n" for value in values))
