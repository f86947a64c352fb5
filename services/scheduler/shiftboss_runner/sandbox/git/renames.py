"""Disables files by renaming them, in a way that one command undoes."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss_common.home import write_private
from shiftboss_runner.sandbox.git.untrusted import Folder


@dataclass
class Renames:
    top: Path
    suffix: str = field(default_factory=lambda: f".disabled-{os.urandom(3).hex()}")
    paths: list[Path] = field(default_factory=list)  # As they were named.
    _replacements: dict[Path, bytes] = field(default_factory=dict)

    def add(self, path: Path, replacement: bytes | None = None) -> None:
        name, own = str(path.relative_to(self.top)), Folder(self.top)
        own.rename(name, path.name + self.suffix)
        self.paths.append(path)
        if replacement is not None:
            own.write(name, replacement)
            self._replacements[path] = replacement

    def write_undo_script(self, folder: Path) -> str:
        """Return the command that restores the names. It keeps any file that was changed since."""
        script = folder / f"undo{self.suffix}.sh"
        lines = [_FUNCTION.format(suffix=self.suffix)]
        for path in reversed(self.paths):
            replacement = os.fsdecode(self._replacements.get(path, b""))
            lines.append(shlex.join(["restore", str(path), replacement]))
        write_private(script, os.fsencode("\n".join([*lines, 'rm -- "$0"\n'])))
        return shlex.join(["sh", str(script)])


# Its second argument is the content that took the file's place.
_FUNCTION = """set -e
restore() {{
  [ -e "$1{suffix}" ] || [ -L "$1{suffix}" ] || return 0
  if [ -f "$1" ] && [ "$(cat "$1"; echo .)" = "$2." ]; then rm "$1"; fi
  if [ -e "$1" ] || [ -L "$1" ]; then
    mv "$1" "$1{suffix}.newer"
    printf '%s was changed since, and that version is kept as %s\\n' "$1" "$1{suffix}.newer"
  fi
  mv "$1{suffix}" "$1"
}}"""
