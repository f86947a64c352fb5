"""Makes the user known inside a sandbox, which cannot reach a directory service such as SSSD."""

import contextlib
import os
import pwd
from pathlib import Path

from shiftboss_runner.host import worktree_files
from shiftboss_runner.sandbox.spec import Mount

_USERS = Path("/etc/passwd")


def mounts(private: Path) -> list[Mount]:
    with contextlib.suppress(KeyError, FileNotFoundError):  # Then it is unknown outside too.
        user, listed = pwd.getpwuid(os.getuid()), os.fsdecode(_USERS.read_bytes())
        if f"\n{user.pw_name}:" not in f"\n{listed}":
            line = ":".join(map(str, (user.pw_name, "x", *user[2:])))
            worktree_files.write(private / _USERS.name, f"{line}\n{listed}")
            return [Mount(_USERS.resolve(), private / _USERS.name)]
    return []
