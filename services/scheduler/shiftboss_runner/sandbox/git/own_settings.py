"""What a task has set in its private repository that decides what a commit holds.

The runner's commit follows it, so that it has what the task's own `git add -A` would.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.text.units import MIB
from shiftboss_runner.host import worktree_files
from shiftboss_runner.sandbox.git.loans import Loan

# `git -c` splits at the first "=", so no other name may pass.
_FILTER = re.compile(r"filter\.([\w.-]+)\.(clean|smudge|process|required)")
_USERS_ATTRIBUTES = "core.attributesfile"


@dataclass(frozen=True)
class OwnSettings:
    filters: dict[str, str] = field(default_factory=dict)  # These may run only in the sandbox.
    excludes: Path | None = None
    attributes: Path | None = None


async def read(git: Git, loan: Loan | None, users_keys: Collection[str]) -> OwnSettings:
    """`users_keys` are those of the user's own filters, which the task cannot replace."""
    if loan is None or loan.record.is_for_checks:
        return OwnSettings()
    filters: dict[str, str] = {}
    if b"[filter" in (config := loan.private.read("config", MIB) or b""):
        listing = ("config", "--file", "-", "--no-includes", "--list", "-z")
        listed = await git(*listing, input=config, check=False)
        taken = {key.rpartition(".")[0] for key in users_keys}
        entries = (entry.partition("\n")[::2] for entry in listed.fields)
        filters = {
            key: value
            for key, value in entries
            if _FILTER.fullmatch(key) and key.rpartition(".")[0] not in taken
        }
    # The file takes the place of the user's own, of which the sandbox has a copy.
    copies = (loan.folder.parent / "global", loan.folder / "shown")
    users = [file.read_bytes() for one in copies if (file := one / _USERS_ATTRIBUTES).exists()]
    attributes = _copy_if_changed(loan, "attributes", b"".join(users[-1:]) + b"\n")
    return OwnSettings(filters, _copy_if_changed(loan, "exclude", b""), attributes)


def _copy_if_changed(loan: Loan, name: str, start: bytes) -> Path | None:
    own, users = loan.private.read(f"info/{name}", MIB), loan.folder / f"given-{name}"
    if not own or (users.exists() and own == users.read_bytes()):
        return None
    worktree_files.write(copy := loan.folder / f"own-{name}", os.fsdecode(start + own))
    return copy
