"""Gives a worktree, or a submodule in it, the git settings and keys of the user's checkout."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from shiftboss_common.git import keys, worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private

Settings = dict[str, list[str]]

HOOKS_PATH = "core.hookspath"
# These describe one checkout, or one branch, and would be wrong in another.
_NOT_CARRIED = re.compile(
    r"(include|includeif|extensions|remote|branch|submodule)\..*"
    r"|core\.(bare|worktree|repositoryformatversion|sparsecheckout.*)|index\.sparse"
)
_PATHS = re.compile(
    r"core\.(attributesfile|excludesfile)|commit\.template|blame\.ignorerevsfile|diff\.orderfile"
    r"|user\.signingkey|gpg\.ssh\.(allowedsigners|revocation)file|gpg\.(.*\.)?program|mailmap\.file"
    r"|http\.(.*\.)?(ssl(cainfo|capath|cert|key)|cookiefile)"
)
_COMMANDS = re.compile(
    r"filter\..*\.(clean|smudge|process)|diff\..*\.(textconv|command)|merge\..*\.driver"
    r"|core\.sshcommand|credential\.(.*\.)?helper|gpg\.ssh\.defaultkeycommand|hook\..*\.command"
)
_URLS = re.compile(r"remote\..*\.(push)?url")
_RELATIVE_WORD = re.compile(r"""(?:^|(?<=[\s=!]))(["']?)([\w.][\w.+@-]*/[\w./+@-]+)\1(?=\s|$)""")


async def read(git: Git, *options: str) -> Settings:
    """Return each setting's values in order, without those from the command line."""
    listed = await git("config", *options, "--list", "--show-scope", "-z")
    found: Settings = {}
    for scope, entry in zip(listed.fields[::2], listed.fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        if scope != "command":
            found.setdefault(key, []).append(value if has_value else "true")
    return found


async def carry_to_worktree(checkout: Git, worktree: Git, git_folder: Path) -> None:
    """Call this before the files are checked out, since filters may need it."""
    await _carry(checkout, worktree, git_folder, is_clone=False)


async def carry_to_clone(checkout: Git, clone: Git) -> None:
    """Do the same for a clone of a submodule, which shares no settings or hooks with it."""
    await _carry(checkout, clone, await _git_folder(clone), is_clone=True)
    name = worktree_settings.FROM_CHECKOUT
    await clone("config", "--replace-all", "include.path", name, name)


async def _carry(checkout: Git, ours: Git, folder: Path, *, is_clone: bool) -> None:
    theirs, own, source = await asyncio.gather(read(checkout), read(ours), _git_folder(checkout))
    entries = list(_missing(theirs, own))
    entries += await _made_absolute(checkout, theirs, is_clone=is_clone)
    file = folder / worktree_settings.FROM_CHECKOUT
    # A clone includes the file by itself, so what is in it already does not count as missing.
    if entries and not (is_clone and file.exists()):
        write_private(file, worktree_settings.as_file(entries))
    elif not is_clone:
        file.unlink(missing_ok=True)
    await asyncio.to_thread(keys.copy, source, folder)
    if is_clone:
        for path in (*source.glob("hooks/*"), source / "info/attributes", source / "info/exclude"):
            if path.is_file():
                (target := folder / path.relative_to(source)).parent.mkdir(exist_ok=True)
                shutil.copy2(path, target)


def _missing(theirs: Settings, ours: Settings) -> Iterator[tuple[str, str]]:
    """Yield what only the checkout has, such as an `includeIf` for its path or branch brings."""
    for key, values in theirs.items():
        own = ours.get(key, [])
        # A value that only the worktree has was meant for it.
        if not _NOT_CARRIED.fullmatch(key) and set(own) < set(values):
            first = next(n for n, value in enumerate(values) if value not in own)
            yield from ((key, value) for value in values[first:])


async def _made_absolute(
    checkout: Git, settings: Settings, *, is_clone: bool
) -> list[tuple[str, str]]:
    """Return replacements for the settings with a relative path that a worktree would lack."""
    top, entries = checkout.directory, []
    for key, values in settings.items():
        value = values[-1]
        if _URLS.fullmatch(key):
            # A remote's URL cannot be overridden, since a second one is added to the first.
            local = [url for url in values if _is_relative(top, url)]
            entries += [(f"url.{os.path.realpath(top / url)}.insteadOf", url) for url in local]
        elif key == HOOKS_PATH and _is_relative(top, value):
            # A worktree gets its own copy of a folder that is among the project's files.
            if is_clone or not is_in_project(value):
                entries.append((key, str(top / value)))
        elif _PATHS.fullmatch(key) and await _is_untracked(checkout, value):
            entries.append((key, str(top / value)))
        elif _COMMANDS.fullmatch(key):
            command = value
            for word in reversed(list(_RELATIVE_WORD.finditer(value))):
                if await _is_untracked(checkout, word[2]):
                    whole = shlex.quote(str(top / word[2]))
                    command = command[: word.start()] + whole + command[word.end() :]
            entries += [(key, command)] if command != value else []
    return entries


def is_in_project(path: str) -> bool:
    """Return whether a relative path stays among the project's files."""
    return Path(os.path.normpath(path)).parts[:1] not in ((), ("..",), (".git",), ("/",))


def _is_relative(top: Path, path: str) -> bool:
    return bool(path) and not Path(path).is_absolute() and os.path.lexists(top / path)


async def _is_untracked(checkout: Git, path: str) -> bool:
    if not _is_relative(checkout.directory, path):
        return False
    return not (await checkout("ls-files", "--", f":(literal){path}", check=False)).stdout


async def _git_folder(git: Git) -> Path:
    return Path((await git("rev-parse", "--absolute-git-dir")).text)
