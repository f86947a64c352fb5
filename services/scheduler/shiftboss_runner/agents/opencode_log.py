"""Detects usage limits in OpenCode's log file, since OpenCode waits them out silently."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from shiftboss_common.clock import Clock, sleep
from shiftboss_common.text.units import MIB
from shiftboss_runner.agents.failures import TOO_FAST, USED_UP
from shiftboss_runner.sandbox.agents import untrusted

_POLL_SECONDS = 1
_RATE_LIMIT_SECONDS = 60  # How long OpenCode may retry a rate limit by itself.
_MODEL_ERROR = re.compile(r'message="stream error".* small=false .*error\.error="(?:\w+: )?(.*)"')


class Log:
    """Follows OpenCode's log from its current end. All OpenCode processes share the file."""

    def __init__(
        self, environment: Mapping[str, str], conversation_id: str, state: Path | None = None
    ) -> None:
        """`state` is the folder that stands in for OpenCode's own, in a sandbox."""
        self._mark = f" session.id={conversation_id} "
        home = Path(environment.get("HOME") or Path.home())
        data = Path(environment.get("XDG_DATA_HOME") or home / ".local" / "share")
        self._folder = state or Path(os.path.realpath(data / "opencode"))
        self._offset: int | None = None
        self._new_lines()

    async def until_limit(self, clock: Clock, message_count: Callable[[], int]) -> str:
        """Wait for a used-up quota or a persistent rate limit, and return the error message."""
        error, heard, since = "", message_count(), 0.0
        while True:
            await sleep(clock, _POLL_SECONDS)
            if heard != message_count():
                error, heard = "", message_count()
            since = since if error else clock.awake_seconds()
            for line in self._new_lines():
                if self._mark in line and (found := _MODEL_ERROR.search(line)):
                    error = found[1]
            has_lasted = clock.awake_seconds() - since >= _RATE_LIMIT_SECONDS
            if USED_UP.search(error) or (has_lasted and TOO_FAST.search(error)):
                return error

    def _new_lines(self) -> list[str]:
        try:
            with untrusted.opened(self._folder, "log/opencode.log", sys.maxsize) as log:
                size = log.seek(0, os.SEEK_END)
                start = size if self._offset is None else self._offset
                start = log.seek(start if start <= size else 0)  # The log may have been truncated.
                read = log.read(MIB)
        except OSError:
            start, read = 0, b""
        whole = read if len(read) == MIB else read[: read.rfind(b"\n") + 1]
        self._offset = start + len(whole)
        return whole.decode(errors="replace").split("\n")
