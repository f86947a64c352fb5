"""Gives each desktop its own copy of its skills, so that an agent's edits affect no other."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import suggestion
from shiftboss_desktops.providers.contract import DesktopError


@dataclass(frozen=True)
class Skills:
    """The folder of skills, and the folder of each desktop's copies. Every method blocks."""

    source: Path
    copies: Path

    def check(self, names: Sequence[str]) -> None:
        if problem := self._missing(names):
            raise InvalidArgument(problem)

    def install(self, id: str, names: Sequence[str]) -> str:
        """Copy the named skills afresh for a desktop.

        Return their folder, or "" if none is named.
        """
        if problem := self._missing(names):
            raise DesktopError(problem)
        self.remove(id)
        for name in names:
            try:
                # Symbolic links are not followed: one could lead to a whole disk, or form a loop.
                shutil.copytree(self.source / name, self.copies / id / name, symlinks=True)
            except shutil.Error as errors:
                cause = errors.args[0][0][2]
                raise DesktopError(f'The skill "{name}" could not be copied: {cause}.') from None
        return str(self.copies / id) if names else ""

    def remove(self, id: str) -> None:
        folder = self.copies / id
        if folder.exists():
            for path in folder.rglob("*"):
                if path.is_dir() and not path.is_symlink():
                    path.chmod(0o700)  # A read-only folder's copy is read-only too.
            shutil.rmtree(folder)

    def _missing(self, names: Sequence[str]) -> str:
        for name in names:
            if not (self.source / name).is_dir():
                known = [path.name for path in self.source.glob("[!.]*") if path.is_dir()]
                hint = suggestion(name, known) if known else "put its folder there."
                return f'There is no skill "{name}" in {self.source}; {hint}'
        return ""
