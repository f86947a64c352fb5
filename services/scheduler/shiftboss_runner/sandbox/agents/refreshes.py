"""Lets only one agent at a time refresh a log-in.

A refresh token works once, and a vendor that sees it twice may end the log-in. Each sandbox has a
copy, so the turn is taken where the agent connects to the vendor's token endpoint. An agent whose
token has been replaced by then is refused, and finds the new one in its file.
"""

import asyncio
import contextlib
import time

from shiftboss_common.logs import log
from shiftboss_runner.sandbox.agents.log_ins import LogIn, Passed, locked

# Claude Code's own lock, which is a folder, so that those outside a sandbox take turns too.
LOCK = ".oauth_refresh.lock"
_STALE_SECONDS = 60  # As in Claude Code.
_TURN_SECONDS = 30  # A refresh that fails changes no file, so only this ends its turn.
# An agent that connects so soon after new tokens came may have read the old ones.
_READ_SECONDS = 5
_POLL_SECONDS = 0.1


class Refreshes:
    """Follows one sandbox's copy of a log-in."""

    def __init__(self, log_in: LogIn) -> None:
        self._log_in = log_in
        self._lock = log_in.users.parent / LOCK
        self._one_at_a_time = asyncio.Lock()
        self._turn_ends_at: float | None = None
        self._received_at = float("-inf")

    async def follow(self) -> None:
        seen, has_warned = None, False
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (version := self._log_in.version()) != seen:
                try:
                    await self._exchange()
                    seen = version
                except OSError as error:
                    if not has_warned:
                        path, has_warned = str(self._log_in.users), True
                        log.warning("a log-in was not saved", path=path, error=str(error))
            if self._turn_ends_at and time.monotonic() > self._turn_ends_at:
                self.end_turn()

    async def take_turn(self) -> None:
        """Wait until the agent may spend its refresh token. Raise OSError if that is spent."""
        asked_at = time.monotonic()
        while not self._try_to_lock():
            await asyncio.sleep(_POLL_SECONDS)
        await self._exchange()
        if self._received_at > asked_at - _READ_SECONDS:
            self.end_turn()
            raise ConnectionError("another agent has just refreshed the log-in")

    def end_turn(self) -> None:
        if self._turn_ends_at:
            self._turn_ends_at = None
            with contextlib.suppress(OSError):
                self._lock.rmdir()

    async def _exchange(self) -> None:
        async with self._one_at_a_time:
            passed = await asyncio.to_thread(self._log_in.exchange)
            if Passed.IN in passed:
                self._received_at = time.monotonic()
            if Passed.OUT in passed:
                self.end_turn()

    def _try_to_lock(self) -> bool:
        if self._turn_ends_at:
            return True
        try:
            # Or two could find it stale, and one remove the other's new lock.
            with locked(self._lock.parent, wait=False):
                with contextlib.suppress(FileNotFoundError):
                    if abs(time.time() - self._lock.stat().st_mtime) > _STALE_SECONDS:
                        self._lock.rmdir()
                self._lock.mkdir()
        except (FileExistsError, BlockingIOError):
            return False
        self._turn_ends_at = time.monotonic() + _TURN_SECONDS
        return True
