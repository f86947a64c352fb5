"""Formats a list of files for a message."""

from collections.abc import Sequence

from shiftboss_common.text.plain import encodable, listing, one_line

_FILES_NAMED = 10


def files_named(paths: Sequence[str]) -> str:
    named = [one_line(encodable(path), 120) for path in paths[:_FILES_NAMED]]
    more = len(paths) - len(named)
    return listing([*named, f"{more:,} more"] if more else named)
