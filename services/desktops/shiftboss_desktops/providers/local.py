"""Desktops that run directly on this machine, with TigerVNC, Openbox and xterm."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from shiftboss_desktops.providers import faults, local_displays, local_requirements
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown, Screen, Spec
from shiftboss_desktops.providers.local_desktop import LocalDesktop

T = TypeVar("T")

_POLL_SECONDS = 0.01
_ATTEMPTS = 3
_TAKEN = re.compile(rb"already active for display|server already running|Address already in use")


class LocalProvider:
    name = "local"

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def list_desktops(self) -> Mapping[str, Screen | None]:
        try:
            return await asyncio.to_thread(self._list_desktops)
        except OSError as error:
            raise ProviderDown(f"The desktops' folder cannot be read: {error}") from error

    async def create(self, spec: Spec) -> None:
        local_requirements.check_programs()
        await _in_thread(self._desktop(spec.id).create)

    async def start(self, spec: Spec) -> Screen:
        await self.create(spec)
        desktop = self._desktop(spec.id)
        async with self._locks[spec.id]:
            if screen := await _usable(desktop):
                return screen
            await _in_thread(local_requirements.check_packages, spec.packages)
            displays = await _in_thread(self._displays_for, desktop)
            for _ in range(_ATTEMPTS):
                displays.remove(await _in_thread(desktop.launch, spec, displays))
                if screen := await _usable(desktop):
                    return screen
                # Another program can take the port or the display after we found it free.
                if not _TAKEN.search(desktop.log_end()):
                    break
            await _in_thread(desktop.stop)
            raise faults.with_log("It ended while it was starting.", desktop.log_end())

    async def stop(self, id: str) -> None:
        async with self._locks[id]:
            await _in_thread(self._desktop(id).stop)

    async def delete(self, id: str) -> None:
        async with self._locks[id]:
            await _in_thread(self._desktop(id).delete)
        self._locks.pop(id, None)

    def _desktop(self, id: str) -> LocalDesktop:
        return LocalDesktop(self._folder / faults.checked(id))

    def _list_desktops(self) -> dict[str, Screen | None]:
        local_requirements.check_programs()
        return {id: desktop.screen() for id, desktop in self._all().items()}

    def _displays_for(self, desktop: LocalDesktop) -> list[int]:
        reserved = {other.last_display() for other in self._all().values()}
        return local_displays.by_preference(desktop.last_display(), reserved)

    def _all(self) -> dict[str, LocalDesktop]:
        if not self._folder.exists():
            return {}
        folders = [entry for entry in os.scandir(self._folder) if entry.is_dir()]
        return {entry.name: LocalDesktop(Path(entry)) for entry in folders}


async def _usable(desktop: LocalDesktop) -> Screen | None:
    """Return the screen once the session is ready, or None if it ends, as it does on a timeout."""
    while (screen := desktop.screen()) and not desktop.is_ready():
        await asyncio.sleep(_POLL_SECONDS)
    return screen


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise DesktopError(f"This machine refused: {error}") from error
