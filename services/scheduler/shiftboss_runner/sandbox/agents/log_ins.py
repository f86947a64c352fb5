"""Keeps a sandbox's copy of a log-in the same as the user's file.

A refresh token works only once. So a refresh inside must reach the user's file at once, and from
there every other run. Only new values for tokens that the file already has come out: the rest of a
log-in can name a server, or a command to run.
"""

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path
from typing import Any

from shiftboss_common.text.units import MIB
from shiftboss_runner.sandbox.agents import untrusted

_TOKEN_FIELDS = (
    *("accessToken", "refreshToken", "expiresAt", "refreshTokenExpiresAt"),  # Claude Code.
    *("access_token", "refresh_token", "id_token", "last_refresh", "expiry_date"),  # Codex, Gemini.
    *("access", "refresh", "expires"),  # OpenCode.
)
_TOKEN = re.compile(r"[\w.~+/=:|-]{1,16384}", re.ASCII)
_MAX_TIME = 2**53


class Passed(Flag):
    NOTHING = 0
    IN = auto()
    OUT = auto()


@dataclass(frozen=True)
class LogIn:
    users: Path
    inside: Path
    agreed: Path  # What both last held. It is on disk, so that a crash loses no refresh.

    def lend(self) -> None:
        content = self.users.read_bytes()
        for path in (self.agreed, self.inside):
            path.touch(0o600)
            path.write_bytes(content)

    def version(self) -> object:
        """Return a value that changes whenever either file does."""
        with contextlib.suppress(OSError):
            both = (self.users.stat(), self.inside.lstat())
            return [(one.st_ino, one.st_mtime_ns, one.st_size) for one in both]
        return None

    def exchange(self) -> Passed:
        """Pass a refresh on, in either direction. If both sides refreshed, the user's counts."""
        users, passed = self.users.resolve(), Passed.NOTHING
        if not users.exists():  # The user has logged out.
            return passed
        with locked(users.parent):
            content, agreed = users.read_bytes(), self.agreed.read_bytes()
            if (current := _parsed(content)) is None:  # Its agent is writing it.
                return passed
            inside = self._read_inside()
            merged = _refreshed(current, _parsed(agreed), inside)
            if merged != current:
                content = json.dumps(merged, indent=2).encode()
                untrusted.replace(users, content)
                passed |= Passed.OUT
            if content != agreed:
                # Not after its own refresh, since it may have made another meanwhile.
                if current != _parsed(agreed) and merged != inside:
                    untrusted.replace(self.inside, content, drafts=self.agreed.parent)
                    passed |= Passed.IN
                untrusted.replace(self.agreed, content)
        return passed

    def _read_inside(self) -> Any:
        with (
            contextlib.suppress(OSError),
            untrusted.opened(self.inside.parent, self.inside.name, MIB) as file,
        ):
            return _parsed(file.read(MIB))
        return None


def _refreshed(users: Any, agreed: Any, inside: Any) -> Any:
    """Return the user's log-in with the tokens that were refreshed inside, and not outside."""
    if not all(isinstance(one, dict) for one in (users, agreed, inside)):
        return users
    merged = {key: _refreshed(old, agreed.get(key), inside.get(key)) for key, old in users.items()}
    fields = [key for key in _TOKEN_FIELDS if key in users]
    changed = {key: inside[key] for key in fields if inside.get(key) not in (None, users[key])}
    is_unchanged = all(users[key] == agreed.get(key) for key in fields)
    is_same_account = all(users.get(key) == inside.get(key) for key in ("account_id", "accountId"))
    if is_unchanged and is_same_account and all(_fits(users[k], v) for k, v in changed.items()):
        merged |= changed
    return merged


def _fits(old: object, new: object) -> bool:
    if isinstance(new, str):
        return isinstance(old, str | None) and bool(_TOKEN.fullmatch(new))
    return isinstance(new, int | float) and not isinstance(old, str) and 1 < new < _MAX_TIME


def _parsed(content: bytes) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(content)
    return None


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Lock the folder, since the file is replaced. `attach` is another process than the runner."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
