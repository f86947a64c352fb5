"""Holds each project of a joined machine to the first repository that the machine named for it.

Only the machine knows a project's remotes. Without this, it could use the server's token anywhere.
"""

import json
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition, PermissionDenied
from shiftboss_common.home import write_private
from shiftboss_scheduler.forges.contract import Repository


def check(file: Path, project: str, repository: Repository) -> None:
    """Raise if the project has another repository. If it has none, record this one."""
    try:
        pins = dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        pins = {}
    except (ValueError, TypeError):
        raise FailedPrecondition(
            f"{file} on the server is damaged; delete it.", reason="NO_FORGE"
        ) from None
    if project not in pins:
        write_private(file, json.dumps(pins | {project: repository.url}, indent=2).encode())
    elif str(pins[project]).lower() != repository.url.lower():
        raise PermissionDenied(
            f"The pull requests of project {project} are in {pins[project]}, not {repository.url};"
            f" if it has moved, correct its line in {file} on the server.",
            reason="NOT_ITS_PULL",
        )
