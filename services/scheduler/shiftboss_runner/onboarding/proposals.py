"""What detection reads, and what it returns.

Every proposed command can be repeated in the same worktree, ends by itself, keeps the lock files as
they are, and installs nothing outside the worktree and the package managers' caches.
"""

import json
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.decoding import encoding_of
from shiftboss_common.text.toml_files import decode_text, parse_toml
from shiftboss_common.text.units import MIB, format_size

_MAX_BYTES = 16 * MIB


@dataclass(frozen=True)
class Proposal:
    set_up: str = ""
    check: str = ""
    # It installs the same things by other means, so it is of no use once a set-up has passed.
    other_installer: bool = False


@dataclass(frozen=True)
class Part:
    """One language's share of a project, with the best proposal first."""

    name: str
    proposals: Sequence[Proposal]
    covers_subfolders: bool = False  # Whether it takes care of manifests of its kind below it.

    @property
    def has_check(self) -> bool:
        return bool(self.proposals[0].check)


@dataclass(frozen=True)
class Folder:
    """A folder of a worktree. Only its tracked files count."""

    top: Path
    path: PurePosixPath  # From the top.
    files: frozenset[str]  # From this folder.
    search_path: str

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def below(self, name: str) -> "Folder":
        files = (
            file.removeprefix(f"{name}/") for file in self.files if file.startswith(f"{name}/")
        )
        return replace(self, path=self.path / name, files=frozenset(files))

    def matching(self, *patterns: str) -> list[str]:
        """Return the files that match. A `*` matches slashes too."""
        return sorted(file for file in self.files if any(fnmatchcase(file, p) for p in patterns))

    def has_program(self, name: str) -> bool:
        return shutil.which(name, path=self.search_path) is not None

    def text(self, name: str) -> str:
        """Return a file to search for ASCII words, whatever its encoding, or "" if it is absent."""
        content = self._read(name)
        return content.decode(encoding_of(content), "replace").removeprefix("\ufeff")

    def toml(self, name: str) -> dict[str, Any]:
        label = str(self.path / name)
        return parse_toml(decode_text(self._read(name), label), label)

    def json(self, name: str) -> dict[str, Any]:
        label = str(self.path / name)
        try:
            parsed = json.loads(decode_text(self._read(name), label))
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"{label} is not valid JSON: {error}; mend it.") from None
        if not isinstance(parsed, dict):
            raise InvalidArgument(f"{label} does not hold a JSON object; mend it.")
        return parsed

    def _read(self, name: str) -> bytes:
        path = self.top / self.path / name
        if name not in self or not path.is_file():
            return b""
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidArgument(
                f"{self.path / name} is larger than {format_size(_MAX_BYTES)}; give the commands"
                " with --set-up and --check."
            )
        return path.read_bytes()


def table(parsed: Any, *keys: str) -> dict[str, Any]:
    """Return a nested table, or an empty one if it is missing or of another type."""
    for key in keys:
        parsed = parsed.get(key) if isinstance(parsed, dict) else None
    return parsed if isinstance(parsed, dict) else {}


def in_turn(commands: Iterable[str]) -> str:
    return " && ".join(filter(None, commands))


def in_folder(path: PurePosixPath, command: str) -> str:
    # With "./", neither CDPATH nor a leading dash can change its meaning.
    return f"(cd {shlex.quote(f'./{path}')} && {command})" if command and path.parts else command
