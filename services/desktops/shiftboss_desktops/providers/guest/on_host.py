"""Starts a local desktop's session, detached: `python -m guest.on_host FOLDER DISPLAY W H`."""

import os
import sys
from pathlib import Path

from shiftboss_common.processes.identity import ProcessIdentity

from . import layout
from .confined_session import ConfinedSession
from .session import Session


def main() -> None:
    os.environ.pop("PYTHONPATH", None)  # Keep it from the desktop's programs.
    folder = Path(sys.argv[1])
    recorded, record = os.pipe()
    if pid := os.fork():
        (folder / layout.LEADER).write_text(str(ProcessIdentity.of(pid) or ""))
        os.write(record, b".")
        return
    os.close(record)
    # Wait until the parent has written the leader file, without which the session could never be
    # stopped.
    if os.read(recorded, 1):
        kind = ConfinedSession if (folder / layout.SHARED).exists() else Session
        kind(folder, *map(int, sys.argv[2:])).run("-localhost", "-nolisten", "tcp")


if __name__ == "__main__":
    main()
