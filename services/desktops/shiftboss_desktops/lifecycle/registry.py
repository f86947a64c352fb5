"""Loads each provider when it is first needed, and lists its desktops."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path

from shiftboss_common.clock import Clock
from shiftboss_desktops.lifecycle.plan import Listing
from shiftboss_desktops.providers.contract import Provider, ProviderDown
from shiftboss_desktops.settings import DesktopsSettings

DOWN_SECONDS = 4


def load_provider(folder: Path, settings: DesktopsSettings, name: str) -> Provider:
    own = folder / name
    own.mkdir(parents=True, exist_ok=True)
    if name == "container":
        from shiftboss_desktops.providers.container import ContainerProvider

        return ContainerProvider(own, settings.container)
    from shiftboss_desktops.providers.local import LocalProvider

    return LocalProvider(own)


class ProviderRegistry:
    def __init__(self, load: Callable[[str], Provider], clock: Clock) -> None:
        self._load = load
        self._clock = clock
        self._providers: dict[str, Provider] = {}
        self._down: dict[str, tuple[str, float]] = {}

    async def provider(self, name: str) -> Provider:
        if name not in self._providers:
            self._providers.setdefault(name, await asyncio.to_thread(self._load, name))
        return self._providers[name]

    async def listings(self, names: Iterable[str]) -> dict[str, Listing]:
        return {name: await self._listing(name) for name in set(names)}

    def mark_down(self, name: str, problem: str) -> None:
        """Treat a provider as down for a few seconds.

        This applies even if it can still list its desktops, since it may be unable to act on them.
        """
        self._down[name] = problem, self._clock.awake_seconds() + DOWN_SECONDS

    async def _listing(self, name: str) -> Listing:
        problem, until = self._down.get(name, ("", 0))
        if problem and self._clock.awake_seconds() < until:
            return Listing(problem=problem)
        try:
            return Listing(await (await self.provider(name)).list_desktops())
        except ProviderDown as down:
            return Listing(problem=str(down))
        except OSError as error:
            return Listing(problem=f"The {name} desktops cannot be listed ({error}).")
