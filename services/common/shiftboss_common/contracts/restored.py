"""A restored home starts nothing for as long as a file in it says so.

It is a file so that every service goes by the same word, whichever of them are up.
"""

from collections.abc import Mapping
from pathlib import Path

from shiftboss_common.home import Home

HOLD_FILE = "restored.json"
RELEASE_COMMAND = "shiftboss resume --all"
HOLD_REASON = f"held since a restore; `{RELEASE_COMMAND}` releases the queue"
# Stands for the boot of each run in a backup, so that a missing one never passes for one not begun.
RESTORED_BOOT = "restored"
INTERRUPTION = "The server was restored from a backup that was made while the task ran."


def is_held(home: Home) -> bool:
    return (home.path / HOLD_FILE).exists()


def release(home: Home) -> None:
    (home.path / HOLD_FILE).unlink(missing_ok=True)


def moved(path: str, moves: Mapping[str, str]) -> str:
    """Return where a path of the former home is now. `moves` maps folders to their new places."""
    for former, present in moves.items():
        if Path(path).is_relative_to(former):
            return str(present / Path(path).relative_to(former))
    return path
