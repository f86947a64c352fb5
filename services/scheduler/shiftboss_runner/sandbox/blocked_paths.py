"""Finds the paths that a sandbox kept from a command, in the errors that the command printed.

The kernel tells nobody of a file that it did not find, so this is as good as those errors are.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from shiftboss.scheduler.v1 import sandbox_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss_common.text.plain import encodable
from shiftboss_runner.sandbox.spec import Spec

_READ_ONLY = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_MISSING = re.compile(
    r"no such file|does not exist|nonexistent|not found|permission denied|ENOENT|EACCES"
    r"|cannot (find|open|connect)",
    re.IGNORECASE,
)
_PATH = re.compile(
    r"""(?<=['"‘])/[^'"’\0\n]+|(?:(?<![\w./~'"‘-])|(?<=unix://))/[^/\s][^\s'"’:,;()\0]*"""
)
_SEARCHED_CHARACTERS = 20_000
_MOST_PATHS = 20


def find(output: str, spec: Spec) -> Iterator[Blocked]:
    """Yield what the end of a command's output shows to have been blocked."""
    errors = (
        line
        for line in output[-_SEARCHED_CHARACTERS:].splitlines()
        if _READ_ONLY.search(line) or _MISSING.search(line)
    )
    named = [(line, name.rstrip(".")) for line in errors for name in _PATH.findall(line)]
    for line, name in named[:_MOST_PATHS]:
        path = Path(os.path.normpath(name))
        # The task writes these errors, so it could ask for the user's tokens with one.
        if any(map(Path(os.path.realpath(path)).is_relative_to, spec.tokens)):
            continue
        if _READ_ONLY.search(line):
            if not _is_writable(path, spec) and (target := _existing(path)):
                yield Blocked(kind=sandbox_pb2.BLOCKED_KIND_WRITE, target=encodable(str(target)))
        elif os.path.exists(path) and not _is_there(path, spec):  # noqa: PTH110
            yield Blocked(kind=sandbox_pb2.BLOCKED_KIND_READ, target=encodable(str(path)))


def _existing(path: Path) -> Path | None:
    """Return the path, or else its folder, since only what exists can be allowed."""
    return next((p for p in (path, path.parent) if p.name and os.path.exists(p)), None)  # noqa: PTH110


def _is_writable(path: Path, spec: Spec) -> bool:
    return bool((mount := spec.mount_at(path)) and mount.writable)


def _is_there(path: Path, spec: Spec) -> bool:
    if not (mount := spec.mount_at(path)):
        return path.parts[1:2] in ((), ("proc",), ("dev",))
    return mount.source is not None and os.path.lexists(mount.source / path.relative_to(mount.path))
