"""Calls Docker or Podman off the event loop, and translates their errors."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from shiftboss_common.text.plain import one_line
from shiftboss_desktops.providers import container_address
from shiftboss_desktops.providers.container_address import HOW_TO_START
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")

ANSWER_SECONDS = 5
_SLOW_CALL_SECONDS = 120


class Engine:
    def __init__(self, address: str) -> None:
        self._address = address
        self._version: str | None = None

    async def quick_call(self, work: "Callable[[APIClient], T]") -> T:
        """Make a quick call, with a short timeout. Any failure is raised as ProviderDown."""
        try:
            return await _in_thread(lambda: self._call(work, ANSWER_SECONDS))
        except DesktopError as fault:
            self._version = None  # An upgraded engine may lack the negotiated API version.
            raise ProviderDown(str(fault)) from fault

    async def slow_call(self, work: "Callable[[APIClient], T]") -> T:
        """Make a slow call, after a ping that fails quickly if the engine is down."""
        await self.quick_call(lambda api: api.ping())
        return await _in_thread(lambda: self._call(work, _SLOW_CALL_SECONDS))

    def _call(self, work: "Callable[[APIClient], T]", seconds: int) -> T:
        import docker.errors
        import requests
        import urllib3

        address = container_address.find(self._address, os.environ, os.path.exists)
        try:
            with docker.APIClient(address, self._version, timeout=seconds) as api:
                # Stay with the first engine that answers. After a `docker context use`, another
                # would report all of our desktops as removed.
                self._address, self._version = address, api.api_version
                return work(api)
        except docker.errors.APIError as error:
            reason = one_line(str(error.explanation or error), 500)
            raise DesktopError(f"The container engine refused: {reason}") from error
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise _down(address, error) from error
        except docker.errors.DockerException as error:
            if self._version is None:
                raise _down(address, error) from error
            raise DesktopError(f"The Docker client failed: {one_line(str(error), 500)}") from error
        except OSError as error:
            raise DesktopError(f"This machine refused: {error}") from error


def _down(address: str, error: BaseException) -> ProviderDown:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, PermissionError):
            return ProviderDown(
                f"This user may not use the container engine at {address}. "
                "Join the socket's group, or use a rootless engine."
            )
        if isinstance(cause, TimeoutError):
            return ProviderDown(f"The container engine at {address} does not answer. Restart it.")
        cause = cause.__cause__ or cause.__context__
    return ProviderDown(f"No container engine listens at {address}. {HOW_TO_START}")


async def _in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a daemon thread of its own.

    Unlike a thread of asyncio's pool, it cannot delay other work or the server's exit.
    """
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, name="container engine", daemon=True).start()
    return await asyncio.wrap_future(result)
