"""Says where a task comes from, which the server cannot know."""

import os
from pathlib import Path
from typing import Any

from shiftboss_client.connection import Connection
from shiftboss_common.contracts import values
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.text.plain import encodable


def origin_fields(client: Connection, directory: str | None) -> dict[str, Any]:
    """Return the fields for a task's origin: the directory, its machine, and the caller's PATH."""
    if client.remote and not client.membership:
        # A directory with the same path on the server would hold different files.
        if not directory:
            raise FailedPrecondition(
                "This machine is not in the fleet, so no task can have its files; name a directory"
                " of the server's with --directory, or use `shiftboss join`."
            )
        return {"origin_machine": "", "directory": directory}
    return {
        "origin_machine": client.machine_name,
        "directory": _absolute(directory or "."),
        "submitter_path": encodable(os.environ.get("PATH", "")),
    }


def _absolute(directory: str) -> str:
    if Path(directory).is_absolute():
        return directory  # It may be another machine's, where this one's links mean nothing.
    try:
        return values.directory(directory)
    except ValueError as error:
        raise InvalidArgument(f"The task's directory cannot be used: {error}.") from None
