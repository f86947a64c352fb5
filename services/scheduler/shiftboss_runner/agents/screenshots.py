"""The desktop tools' copies of their screenshots, for agents that pass no picture on.

Gemini CLI, for one, reports only the words "[Image: image/png]" and the result's text. That text
has the copy's name, so a call gets its own picture even if the next has already been taken.
"""

import contextlib
from pathlib import Path, PurePath

from shiftboss_common.contracts.artifacts import MAX_ARTIFACT_BYTES
from shiftboss_runner.agents.returned_files import ReturnedFile
from shiftboss_runner.output.spool import Spool

_FOLDER = "screenshots"


def folder(spool: Spool) -> Path:
    return spool.folder / _FOLDER


def take_copy(spool: Spool, output: str) -> ReturnedFile | None:
    """Return the copy that a tool call's output names, if any, and remove it."""
    # Imported on demand, since most runs have no desktop.
    from shiftboss_runner.sandbox.git.untrusted import Folder

    top = Folder(spool.folder)  # The agent's sandbox can write the folder of copies.
    with contextlib.suppress(OSError):
        for name in top.files(_FOLDER):
            if PurePath(name).stem in output and (png := top.read(name, MAX_ARTIFACT_BYTES)):
                top.remove(name)
                return ReturnedFile("screenshot", "", "image/png", png)
    return None
