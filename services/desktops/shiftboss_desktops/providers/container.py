"""Desktops in containers of Docker or Podman."""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from shiftboss_common.home import write_private
from shiftboss_desktops.providers import container_image, faults
from shiftboss_desktops.providers.container_desktop import (
    DESKTOP_LABEL,
    HOME_LABEL,
    ContainerDesktop,
)
from shiftboss_desktops.providers.container_engine import Engine
from shiftboss_desktops.providers.container_settings import ContainerSettings
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown, Screen, Spec

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")


class ContainerProvider:
    name = "container"

    def __init__(self, folder: Path, settings: ContainerSettings) -> None:
        self._folder = folder.absolute()
        self._settings = settings
        self._engine = Engine(settings.engine)
        self._building = asyncio.Lock()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def list_desktops(self) -> Mapping[str, Screen | None]:
        return await self._engine.quick_call(self._list_desktops)

    async def create(self, spec: Spec) -> None:
        image = await self._image()
        await self._change(spec.id, lambda desktop: desktop.create(spec, image, self._settings))

    async def start(self, spec: Spec) -> Screen:
        image = await self._image()
        screen = await self._change(spec.id, lambda one: one.start(spec, image, self._settings))
        await self._prune()
        return screen

    async def stop(self, id: str) -> None:
        await self._change(id, ContainerDesktop.stop)

    async def delete(self, id: str) -> None:
        await self._change(id, ContainerDesktop.delete)
        self._locks.pop(id, None)
        await self._prune()

    async def _image(self) -> str:
        # Fail before taking the lock, or the callers would wait for a dead engine one after
        # another.
        await self._engine.quick_call(lambda api: api.ping())
        async with self._building:
            return await self._engine.slow_call(
                lambda api: container_image.obtain(api, self._settings, self._home)
            )

    async def _prune(self) -> None:
        """Remove outdated images. Call this after the last container using one may have gone."""
        with contextlib.suppress(DesktopError, ProviderDown):  # A later call tries again.
            await self._engine.slow_call(
                lambda api: container_image.prune(api, self._settings, self._home)
            )

    async def _change(self, id: str, work: Callable[[ContainerDesktop], T]) -> T:
        async with self._locks[faults.checked(id)]:
            return await self._engine.slow_call(lambda api: work(self._desktop(api, id)))

    def _list_desktops(self, api: "APIClient") -> dict[str, Screen | None]:
        return {
            id: self._desktop(api, id).screen(container)
            for container in api.containers(
                all=True, filters={"label": f"{HOME_LABEL}={self._home}"}
            )
            if (id := container["Labels"].get(DESKTOP_LABEL))
        }

    def _desktop(self, api: "APIClient", id: str) -> ContainerDesktop:
        return ContainerDesktop(api, self._folder, self._home, id)

    @cached_property
    def _home(self) -> str:
        """The random label of this home's containers.

        Unlike the home's path, it survives a move.
        """
        path = self._folder / "label"
        if not path.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, secrets.token_hex(6).encode(), replace=False)
        return path.read_text().strip()
