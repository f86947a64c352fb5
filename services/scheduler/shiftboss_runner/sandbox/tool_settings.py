"""Copies the settings of the user's package managers into a task's home, without credentials.

With no copy, a package that is on the user's private index would be fetched from a public one.
"""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from shiftboss_runner.sandbox import task_files, variables

_PNPM = ".config/pnpm/rc"
_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", _PNPM, ".config/go/env"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc"),
    *(".config/pypoetry/config.toml", ".cargo/config.toml", ".cargo/config", ".gemrc"),
    *(".tool-versions", ".python-version", ".config/mise/config.toml"),
)
# A line that sets a credential, or a cache that is not the project's.
_LEFT_OUT = re.compile(
    r"^(?:[^=:\n]*|//\S*?:\w*)"
    r"(?:auth(?!or)|token|passw|secret|key\b|cache(?:[-_]?(?:dir|folder))?\b|store-dir)"
    r"[\w\"'-]*[ \t]*[=:].*\n?",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE = re.compile(
    r"""\b(token|password)(\s*=\s*)(["']).*?\3""", re.IGNORECASE
)  # As in a TOML table on one line.


def copy(user_home: Path, private_home: Path, inherited: Mapping[str, str]) -> None:
    """Copy each file, unless the task has changed its copy since the user did the original."""
    for name in _FILES:
        text, time = "", 0.0
        with contextlib.suppress(OSError):
            original = _original(name, user_home, inherited)
            time = original.stat().st_mtime
            text = without_credentials(original.read_text(errors="surrogateescape"))
        if name == _PNPM:  # Else pnpm finds no store on the worktree's mount, and makes one in it.
            text += f"\nstore-dir={user_home / '.cache/pnpm-store'}\n"
        if text:
            content = text.encode(errors="surrogateescape")
            task_files.write_if_older(private_home, PurePath(name), content, time)


def without_credentials(text: str) -> str:
    return _INLINE.sub(r"\1\2\3\3", _LEFT_OUT.sub("", variables.without_log_ins(text)))


def _original(name: str, user_home: Path, inherited: Mapping[str, str]) -> Path:
    for folder, variable in ((".config/", "XDG_CONFIG_HOME"), (".cargo/", "CARGO_HOME")):
        if name.startswith(folder) and (moved := inherited.get(variable)):
            return Path(moved, name.removeprefix(folder))
    return user_home / name
