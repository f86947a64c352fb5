"""One attempt to send a notification to a webhook or a command."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from subprocess import DEVNULL
from typing import TYPE_CHECKING

from shiftboss_common.home import TOKEN_VARIABLES
from shiftboss_common.processes import signals
from shiftboss_common.text.network_errors import network_cause
from shiftboss_common.text.units import format_duration
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.wording import Notification

if TYPE_CHECKING:
    import httpx2

# These reject the notification itself. Any other status may be temporary, or fixed in config.toml.
_FINAL_STATUSES = (400, 413, 422)


class Undelivered(Exception):
    """A failed delivery, with our own message: a library's or a server's may contain a secret."""

    def __init__(self, cause: str, *, final: bool = False) -> None:
        super().__init__(cause)
        self.final = final


async def send(
    target: TargetSettings,
    notification: Notification,
    inherited: Mapping[str, str],
    *,
    show_errors: bool = False,
) -> str:
    """Send a notification, and return a description of the response.

    `show_errors` lets a command write to standard error.
    """
    try:
        if target.command:
            return await _run(target, target.command, notification, inherited, show_errors)
        return await _post(target, notification)
    except TimeoutError:
        limit = format_duration(target.timeout)
        raise Undelivered(f"it took more than {limit}; check it, or raise its timeout") from None


async def _post(target: TargetSettings, notification: Notification) -> str:
    body, media_type = notification.encode(target.format or "json")
    headers = {"content-type": media_type, "user-agent": "shiftboss"}
    headers["shiftboss-notification-id"] = notification.id
    for name, value in target.headers.items():
        headers[name.lower()] = value.replace("{link}", notification.link).strip()
    encoded = {name.encode(): value.encode() for name, value in headers.items()}
    try:
        async with (
            await asyncio.to_thread(_http_client) as client,
            asyncio.timeout(target.timeout.total_seconds()),
            # Streamed, so that the response's body, which can be of any length, is never read.
            client.stream("POST", target.url or "", content=body, headers=encoded) as response,
        ):
            status = response.status_code
    except TimeoutError:
        raise
    except Exception as error:
        raise Undelivered(network_cause(error)) from None
    answer = f"it answered {status}"
    with contextlib.suppress(ValueError):
        answer += f" {HTTPStatus(status).phrase}"
    if status < 300:
        return answer
    if status < 400:
        raise Undelivered(f"{answer}, and redirects are not followed; set url to the final address")
    way_out = "; check its url, headers and format" if status < 500 and status != 429 else ""
    raise Undelivered(f"{answer}{way_out}", final=status in _FINAL_STATUSES)


def _http_client() -> "httpx2.AsyncClient":
    """Create a client. Call this in a thread: the import and the certificates are slow to load."""
    import httpx2

    # The library logs each URL, which is a secret.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    return httpx2.AsyncClient(timeout=None, follow_redirects=False)


async def _run(
    target: TargetSettings,
    command: list[str],
    notification: Notification,
    inherited: Mapping[str, str],
    show_errors: bool,
) -> str:
    variables = {name: value for name, value in inherited.items() if name not in TOKEN_VARIABLES}
    for part in ("id", "event", "title", "text", "link"):
        variables[f"SHIFTBOSS_NOTIFICATION_{part.upper()}"] = getattr(notification, part)
    try:
        # A file, since writing to a pipe would block on a command that does not read it.
        with tempfile.TemporaryFile() as body:
            body.write(notification.encode(target.format or "text")[0])
            body.seek(0)
            process = await asyncio.create_subprocess_exec(
                os.path.expanduser(command[0]),  # noqa: PTH111 - Path's raises for "~nobody".
                *command[1:],
                stdin=body,
                stdout=DEVNULL,
                stderr=None if show_errors else DEVNULL,
                cwd=Path("/"),
                env={
                    name: value.encode(errors="surrogateescape")
                    for name, value in variables.items()
                },
                start_new_session=True,
            )
    except OSError as error:
        raise Undelivered(f"it could not be run ({error.strerror}); check its command") from None
    try:
        async with asyncio.timeout(target.timeout.total_seconds()):
            status = await process.wait()
    finally:
        if process.returncode is None:
            signals.send_to_group(process.pid, signal.SIGKILL)
            await process.wait()
    if status:
        how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        raise Undelivered(f"it {how}")
    return "it exited with 0"
