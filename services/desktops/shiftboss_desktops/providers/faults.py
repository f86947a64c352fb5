"""The faults that both providers report."""

import re

from shiftboss_common.text.plain import one_line, plain
from shiftboss_desktops.providers.contract import DesktopError

LOG_END_BYTES = 8192
_LOG_LINES = 12


def with_log(what: str, log: bytes) -> DesktopError:
    text = plain(log[-LOG_END_BYTES:].decode(errors="replace"))
    lines = [one_line(line, 200) for line in text.splitlines()]
    end = "\n".join([line for line in lines if line][-_LOG_LINES:])
    return DesktopError(f"{what} Its log ends:\n{end}" if end else f"{what} Its log is empty.")


def checked(id: str) -> str:
    """Return the id, or raise if it is unsafe in a path, where it decides what is removed."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", id):
        raise DesktopError(f"{id[:100]!r} is not a desktop's id.")
    return id
