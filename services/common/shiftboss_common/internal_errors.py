"""Describes an unexpected exception in one line, for the message of a failed task or desktop."""

import traceback
from pathlib import Path

from shiftboss_common.text.plain import one_line

_MAX_CHARACTERS = 400


def describe(error: BaseException) -> str:
    """Return an error's type, its message and the line that raised it: enough for a bug report."""
    while isinstance(error, BaseExceptionGroup):  # A group's message says only that a task failed.
        error = error.exceptions[0]
    text = one_line(traceback.format_exception_only(error)[0], _MAX_CHARACTERS)
    frames = traceback.extract_tb(error.__traceback__)
    return f"{text} ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else text
