"""Which hooks and settings may stay, though a sandboxed task could have written them.

The files do not show whether the task or the user wrote them, so their content decides.
"""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.text.units import MIB
from shiftboss_runner.sandbox.git.settings import Entries
from shiftboss_runner.sandbox.git.untrusted import Folder

# None of these names a program.
_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|ignorecase|symlinks|precomposeunicode|bare|autocrlf"
    r"|eol|logallrefupdates|sparsecheckout|sparsecheckoutcone|untrackedcache)|index\.sparse"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)"
    r"|user\.(name|email|signingkey)|(commit|tag)\.gpgsign|pull\.(rebase|ff)|fetch\.prune"
    r"|push\.(default|autosetupremote)|remote\.pushdefault|init\.defaultbranch"
    r"|remote\..+\.(url|pushurl|fetch|tagopt|prune|gh-resolved)"
    r"|branch\..+\.(remote|pushremote|merge|rebase|description|vscode-merge-base)"
    r"|submodule\.(active|.+\.(url|active|branch))"
    r"|lfs\.(repositoryformatversion|.+\.(access|locksverify))"
)
_NETWORK_URL = re.compile(r"(https?|ssh|git)://.*|\w+@[\w.-]+:(?!:).*")
_LFS_SETTINGS = {
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
}
# Not those that `git status` or `git fetch` starts, which a prompt or an editor runs unasked.
_HOOKS = {
    *("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit"),
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-rebase", "post-rewrite"),
    *("post-checkout", "post-merge", "pre-push", "pre-auto-gc"),
}
_LFS_HOOK = re.compile(
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo >&2|printf >&2 \"\\n%s\\n\\n\")"
    rb" \"([\w .,;'()/-]|\\n)*\"; exit 2; \}\ngit lfs [a-z-]+ \"\$@\"\n"
)
_PRE_COMMIT_VARIABLES = re.compile(
    rb"(?<=\n# start templated\n)INSTALL_PYTHON="
    rb"(/[\w@+./-]*/python[\d.]*|'/[^'\n]*/python[\d.]*')\n"
    rb"ARGS=\(hook-impl --config=\.pre-commit-config\.yaml --hook-type=[a-z-]+"
    rb"( --skip-on-missing-config)?\)\n"
)
# Of the rest of its hook.
_PRE_COMMIT_DIGEST = "84130410b0a4de37b1f28426edcf37aaae38b0e0db28cdd8fc3ca6c060455cf5"
_HUSKY_HOOK = b'#!/usr/bin/env sh\n. "$(dirname "$0")/h"'
_HUSKY_DIGESTS = {
    "h": "70200b200ca709b0622784f93839a5b2872333a917a09afddefd7dc2d8cdc680",  # Of husky 9.
    "_/husky.sh": "c1641b48a19909e308e8f203af9e945932a7a28dedc22d87f1ac070337cfdadb",  # Of 8.
}


def settings_among(entries: Entries) -> Entries:
    """Return the settings that start no program, in any repository."""

    def is_harmless(key: str) -> bool:
        if not (lazy := re.fullmatch(r"(remote\..+)\.(promisor|partialclonefilter)", key)):
            return bool(_SETTINGS.fullmatch(key))
        # Any command may fetch from it, and would start git in a local one.
        urls = [url for name, url in entries if name == f"{lazy[1]}.url"]
        return bool(urls) and all(map(_NETWORK_URL.fullmatch, urls))

    return [(key, value) for key, value in entries if is_harmless(key)]


async def entries_of(git: Git, file: Path) -> Entries | None:
    """Return a file's settings, or None if git cannot read it."""
    listing = ("config", "--file", str(file), "--no-includes", "--list", "-z")
    listed = await git.at("/")(*listing, check=False)
    parts = (entry.partition("\n") for entry in listed.fields)
    return None if listed.code else [(k, value if given else "true") for k, given, value in parts]


@dataclass(frozen=True)
class Stock:
    """What the user's git template, Git LFS, pre-commit and husky put in a repository.

    Such a hook runs the user's own code, or code among the repository's files, like any other work.
    """

    template: Folder  # The git folder of a repository that the user's `git init` has just made.
    settings: Collection[tuple[str, str]]

    @classmethod
    async def make(cls, folder: Path, variables: Mapping[str, str]) -> "Stock":
        await (git := Git(folder, variables))("init", "-q", check=False)
        entries = await entries_of(git, folder / ".git/config") or []
        return cls(Folder(folder / ".git"), {*entries, *_LFS_SETTINGS})

    def has_setting(self, key: str, value: str, checkouts: Sequence[Path]) -> bool:
        if key == "core.hookspath" and value in (".husky", ".husky/_") and checkouts:
            folders = (checkout / value for checkout in checkouts)
            return all(map(is_husky, filter(_may_exist, folders)))
        return (key, value) in self.settings

    def has_special(self, path: Path, git_folder: Path) -> bool:
        """Return whether what is no regular file is the template's link, or a daemon's socket."""
        if not path.is_symlink():
            return path.is_socket()
        return _is_same_link(path, self.template.path / path.relative_to(git_folder))

    def has_hook(self, hooks: Folder, name: str) -> bool:
        path, original = hooks.path / name, self.template.path / "hooks" / name
        if path.is_symlink():
            return _is_same_link(path, original)
        if path.is_dir():  # Such as pre-commit.d, whose files a template's hook runs.
            inner = (f"{name}/{one.name}" for one in path.iterdir())
            return original.is_dir() and all(self.has_hook(hooks, one) for one in inner)
        if (content := hooks.read(name, MIB)) is None:
            return False
        if content == self.template.read(f"hooks/{name}", MIB):
            return True
        is_pre_commit = _digest(_PRE_COMMIT_VARIABLES.sub(b"", content, 1)) == _PRE_COMMIT_DIGEST
        return name in _HOOKS and (is_pre_commit or bool(_LFS_HOOK.fullmatch(content)))


def is_husky(hooks: Path) -> bool:
    """Return whether a folder of hooks is as husky makes it."""
    if not _is_real(hooks) or not os.access(hooks, os.R_OK):
        return False
    own, script = Folder(hooks), "h" if hooks.name == "_" else "_/husky.sh"
    if _digest(own.read(script, MIB) or b"") != _HUSKY_DIGESTS[script]:
        return False
    for name in {path.name for path in hooks.iterdir()} - {"h", "_", "husky.sh", ".gitignore"}:
        status = own.status(name)
        if name not in _HOOKS or not (status and stat.S_ISREG(status.st_mode)):
            return False
        # Git LFS puts its hooks here too. Those of husky 8 are the project's own files.
        content = own.read(name, MIB) or b""
        if script == "h" and not (content == _HUSKY_HOOK or _LFS_HOOK.fullmatch(content)):
            return False
    return True


def _may_exist(path: Path) -> bool:
    return os.path.lexists(path) or not _is_real(path)


def _is_real(path: Path) -> bool:
    return Path(os.path.realpath(path)) == path


def _is_same_link(link: Path, original: Path) -> bool:
    """A relative link does not count, since it may lead to the task's files."""
    return original.is_symlink() and link.readlink() == original.readlink() == Path(
        "/", link.readlink()
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
