"""Words for a failure in the command's own process."""

import os
from pathlib import Path

from shiftboss_common.disks import disk_full, is_disk_full
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home


def explain_locally(error: ShiftbossError | OSError) -> str:
    """Return the sentence to show for a failure in this process."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if is_disk_full(error) and isinstance(error.filename, str | Path):
        return str(disk_full(error.filename))
    if not isinstance(error.filename, str | Path):
        return f"{error.strerror}; mend that and try again."
    path, home = Path(error.filename), Home.locate().path
    cause = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
    if (path.is_relative_to(home) or home.is_relative_to(path)) and (
        path == home or not os.path.isdir(home)  # noqa: PTH112 - Path.is_dir can raise.
    ):
        return (
            f"Cannot use {home} as the home ({cause});"
            " set SHIFTBOSS_HOME to a folder that you can write to."
        )
    return f"Cannot use {path} ({cause}); check it, its permissions and its disk."
