"""Redirects the user's filters and merge drivers into a sandbox.

The user has chosen these commands, but they start in the task's worktree: `sh tools/clean` runs the
task's file, and `python -m x` imports from it.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

KEYS = r"^(filter|merge|diff|hook)\..+\.(clean|smudge|process|driver|textconv|command)$"
# It runs nothing from the worktree, and needs the user's log-in to download files.
_LFS = re.compile(r"""(["']?)(/[^"'\s]*/)?git-lfs\1 (clean|smudge|filter-process)[-\w %]*""")
_PLACEHOLDERS = {"clean": "f", "smudge": "f", "driver": "OABLPSXY"}


def turned_off(settings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the settings that turn off hooks and diff drivers, which the runner has no use for."""
    for key in settings:
        if key.startswith("hook."):
            yield f"{key.rpartition('.')[0]}.enabled", "false"
        elif key.startswith("diff."):
            yield key, "cat" if key.endswith(".textconv") else "true"


def to_confine(settings: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(("filter.", "merge.")) and value and not _LFS.fullmatch(value)
    }


def overrides(commands: Mapping[str, str], enter: Path) -> Iterator[tuple[str, str]]:
    """Yield the settings that run the user's commands through `enter`."""
    for key, command in commands.items():
        name, _, kind = key.rpartition(".")
        yield key, _through(enter, command, _PLACEHOLDERS.get(kind, ""))
        if key.startswith("filter."):
            # Else a filter that fails in the sandbox would be skipped, and plain text committed.
            yield f"{name}.required", "true"
            for step in ("clean", "smudge"):
                if not commands.keys() & {f"{name}.{step}", f"{name}.process"}:
                    yield f"{name}.{step}", "/bin/sh -c cat"


def of_task(filters: Mapping[str, str], enter: Path) -> Iterator[tuple[str, str]]:
    """Yield the settings for the filters that a task has set, whatever their commands are."""
    for key, value in filters.items():
        if (kind := key.rpartition(".")[2]) == "required":
            yield key, str(value.lower() in ("true", "yes", "on", "1")).lower()
        elif value:
            yield key, _through(enter, value, _PLACEHOLDERS.get(kind, ""))


def _through(enter: Path, command: str, letters: str) -> str:
    """Git quotes what it puts for a placeholder, so each becomes an argument of the inner shell."""
    used = [letter for letter in letters if f"%{letter}" in command]
    for number, letter in enumerate(used, 1):
        command = re.sub(rf"""(["']?)(?<!%)%{letter}\1""", f'"${number}"', command)
    program = str(enter).replace("%", "%%") if letters else str(enter)
    words = (shlex.join([program, "/bin/sh", "-c", command, "sh"]), *(f"%{one}" for one in used))
    return " ".join(words)
