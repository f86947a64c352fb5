"""The record of each agent that `shiftboss setup NAME` has installed.

The records are in backups and the programs are not. So after a restore an agent's name and settings
are still valid, and only its program is missing.
"""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.home import Home, write_private

_FOLDER = "installed-agents"


@dataclass(frozen=True)
class Installed:
    version: str
    start: Path  # The program, or a script that starts it.
    program: Path

    @property
    def is_from_npm(self) -> bool:
        return self.program.parent.name == ".bin"


def read(home: Home) -> dict[str, Installed]:
    found = {}
    for file in sorted((home.path / _FOLDER).glob("[a-z]*.json")):
        # `setup` installs the agent anew if its record is damaged.
        with contextlib.suppress(OSError, ValueError):
            match json.loads(file.read_bytes()):
                case {"version": str(version), "start": str(start), "program": str(program)}:
                    found[file.stem] = Installed(version, home.path / start, home.path / program)
    return found


def write(home: Home, name: str, record: Installed) -> None:
    start, program = (str(path.relative_to(home.path)) for path in (record.start, record.program))
    content = json.dumps({"version": record.version, "start": start, "program": program})
    write_private(home.folder(_FOLDER) / f"{name}.json", content.encode())


def forget(home: Home, name: str) -> None:
    (home.path / _FOLDER / f"{name}.json").unlink(missing_ok=True)
