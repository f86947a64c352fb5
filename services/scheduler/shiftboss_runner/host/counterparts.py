"""Translates paths in a project's other checkouts to the same paths in one worktree."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from shiftboss_runner.host import layouts

# An absolute path within a longer value: after a flag such as -I or --file=, or in a URL.
_EMBEDDED = re.compile(r"""(?:(?<=[\s=,;'"])|(?<=-[IL])|(?<=://)|(?<=:///))/(?!/)[^\s:;,'"]*""")


class Counterparts:
    def __init__(self, project: Path, worktree: Path, home: str) -> None:
        self.worktree = worktree
        self._checkouts = layouts.checkouts(project) - {worktree}
        self._home = Path(os.path.realpath(home or "/"))

    def of(self, path: str) -> str:
        """Return a path's counterpart, or the path itself if it leads into no other checkout."""
        if not path.startswith("/") or path.startswith("//"):  # The latter is part of a URL.
            return path
        for form in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
            if top := self._checkout_of(form):
                found = self.worktree / form.relative_to(top)
                # Most of a home directory is no part of the dotfiles that git tracks there.
                if not self._home.is_relative_to(top) or os.path.lexists(found):
                    return str(found) + "/" * path.endswith("/")
        return path

    def in_value(self, value: str) -> str:
        """Translate a variable's value: a path, a list of them, or a text that has some."""
        translated = os.pathsep.join(map(self.of, value.split(os.pathsep)))
        return _EMBEDDED.sub(lambda match: self.of(match[0]), translated)

    def replaced_in(self, value: str) -> Iterator[tuple[Path, Path]]:
        """Yield the checkout and the relative path of each path that `in_value` replaces."""
        for path in (*value.split(os.pathsep), *_EMBEDDED.findall(value)):
            if self.of(path) != path:
                for form in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
                    if top := self._checkout_of(form):
                        yield top, form.relative_to(top)

    def is_in_dotfiles(self, path: str) -> bool:
        """Return whether a path is in a checkout that is, or holds, the user's home directory."""
        top = self._checkout_of(Path(os.path.realpath(path)))
        return top is not None and self._home.is_relative_to(top)

    def _checkout_of(self, path: Path) -> Path | None:
        for folder in (path, *path.parents):
            if folder in self._checkouts:
                return folder
            # Either may be inside a checkout, without being among its files.
            if folder == self.worktree.parent or folder.name == ".git":
                break
        return None
