"""Imports a machine's histories whenever they change, while the `keep_up` setting is on."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

from shiftboss.internal.chat.v1.history_pb2 import WatchSettingsRequest
from shiftboss.internal.chat.v1.history_pb2_grpc import HistoryServiceStub
from shiftboss_chat.histories.file_signatures import file_signature
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.home import Home
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background, keep_running
from shiftboss_common.processes import signals
from shiftboss_common.rpc.links import Link

INTERVAL_SECONDS = 60
_LOWEST_PRIORITY = 19


class AutoImporter:
    """Polls the files' sizes and times, and runs `command` to import when they change.

    The import is a separate process so that its memory is freed when it ends.
    """

    def __init__(
        self,
        chat: Link,
        clock: Clock,
        command: Sequence[str],
        environment: Mapping[str, str],
        home: Home,
    ) -> None:
        self._server = HistoryServiceStub(chat.channel)
        self._clock = clock
        self._command = command
        self._environment = environment
        self._home = home

    async def run(self) -> None:
        await keep_running("following the import settings", self._follow)

    async def _follow(self) -> None:
        stream = self._server.WatchSettings(WatchSettingsRequest())
        try:
            async with contextlib.AsyncExitStack() as importing:
                async for settings in stream:
                    await importing.aclose()
                    if settings.keep_up:
                        await importing.enter_async_context(in_background(self._import_on_change))
        finally:
            stream.cancel()

    async def _import_on_change(self) -> None:
        imported = 0
        while True:
            found = await asyncio.to_thread(_fingerprint, self._environment, self._home)
            if found != imported and await self._import():
                imported = found
            await sleep(self._clock, INTERVAL_SECONDS)

    async def _import(self) -> bool:
        child = await asyncio.create_subprocess_exec(
            *self._command,
            env=self._environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PGRP, child.pid, _LOWEST_PRIORITY)
            _, stderr_output = await child.communicate()
        finally:
            if child.returncode is None:
                # Its checkpoints are on the server, so nothing is lost.
                signals.send(child, signal.SIGKILL)
                await child.wait()
        if child.returncode:
            cause = stderr_output.decode(errors="replace").strip().rpartition("\n")[2]
            log.warning("import failed", status=child.returncode, cause=cause)
        return not child.returncode


def _fingerprint(environment: Mapping[str, str], home: Home) -> int:
    """Return a number that changes when a history does, and is 0 if there is none."""
    # Imported late: it loads all the formats, which a runner with the setting off does not need.
    from shiftboss_chat.histories.formats.places import all_places, history_files

    total = 0
    for place in all_places(environment, home):
        with contextlib.suppress(OSError):
            for path in history_files(place) if place.is_dir() else [place]:
                with contextlib.suppress(OSError):
                    total += hash((str(path), file_signature(path)))
    return total
