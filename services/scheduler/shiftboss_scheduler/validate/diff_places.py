"""Checks the paths and commits with which a caller names a place in a diff."""

import re

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line

MAX_PATH_CHARACTERS = 4096
_COMMIT = re.compile("[0-9a-f]{7,64}")


def check_path(path: str) -> None:
    if not 0 < len(path) <= MAX_PATH_CHARACTERS or "\0" in path:
        raise InvalidArgument(f"A path needs 1 to {MAX_PATH_CHARACTERS:,} characters, and no NUL.")


def check_commit(commit: str) -> None:
    if not _COMMIT.fullmatch(commit):
        raise InvalidArgument(
            f'"{one_line(commit, 70)}" is not a commit\'s id; give the `commit` of a diff, in hex.'
        )
