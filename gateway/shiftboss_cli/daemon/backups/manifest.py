"""The manifest, which is a backup's first entry, and the checksum list, which is its last."""

import json
import os
from dataclasses import asdict, dataclass

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import one_line

MANIFEST = "shiftboss-backup.json"
HOME = "home"
CHECKSUMS = "SHA256SUMS"
# Increase this only for a change that an older Shiftboss would restore wrongly, not for new fields.
FORMAT = 2


@dataclass(frozen=True)
class Manifest:
    shiftboss_version: str
    create_time: str
    # The real path of each top-level folder of the home, used to rewrite stored paths on restore.
    folders: dict[str, str]
    format: int = FORMAT

    def to_json(self) -> bytes:
        return f"{json.dumps(asdict(self), indent=2)}\n".encode()

    @classmethod
    def parse(cls, content: bytes, file: object) -> "Manifest":
        """Parse a manifest. Raise ValueError if it is invalid."""
        try:
            found = json.loads(content)
            made_by = one_line(str(found["shiftboss_version"]), 40)
            if found["format"] > FORMAT:
                raise newer(file, made_by)
            folders = {name: os.fspath(path) for name, path in found["folders"].items()}
            if not all(path.startswith("/") and "/" not in n for n, path in folders.items()):
                raise ValueError("its manifest names a folder outside the home")
            return cls(made_by, one_line(found["create_time"], 40), folders, found["format"])
        except (KeyError, TypeError, AttributeError, RecursionError):
            raise ValueError("its manifest cannot be read") from None


def newer(file: object, version: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"{file} was made by a newer Shiftboss ({version}), so nothing was restored; upgrade"
        " Shiftboss first."
    )


def checksum_line(digest: str, name: str) -> bytes:
    """Return a line in the format of `sha256sum`."""
    escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    mark = "\\" if escaped != name else ""
    return os.fsencode(f"{mark}{digest}  {escaped}\n")
