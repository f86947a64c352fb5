"""The restore hold: a restored home starts no work while `HOLD_FILE` exists in it.

The hold is a file so that all services see the same state, whichever of them are running.
"""

from collections.abc import Mapping
from pathlib import Path

from shiftboss_common.home import Home

HOLD_FILE = "restored.json"
RELEASE_COMMAND = "shiftboss resume --all"
HOLD_REASON = f"held since a restore; `{RELEASE_COMMAND}` releases the queue"
# Replaces the boot id of each run in a backup. A run that is missing after the restore is then
# never mistaken for a run that has not started.
RESTORED_BOOT = "restored"
INTERRUPTION = "The server was restored from a backup that was made while the task ran."
# Among a task's refs in a depot: the tip that the backup had, until the tip next moves.
RESTORED_TIP = "restored"


def is_held(home: Home) -> bool:
    return (home.path / HOLD_FILE).exists()


def release(home: Home) -> None:
    (home.path / HOLD_FILE).unlink(missing_ok=True)


def moved(path: str, moves: Mapping[str, str]) -> str:
    """Translate a path of the old home. `moves` maps old folders to their new locations."""
    for former, present in moves.items():
        if Path(path).is_relative_to(former):
            return str(present / Path(path).relative_to(former))
    return path
