"""Starts an agent and opens an empty conversation. No prompt is sent, so this costs nothing."""

import asyncio
import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from shiftboss_common.loops import in_background
from shiftboss_common.text.units import format_duration
from shiftboss_runner.agents import protocol_version
from shiftboss_runner.agents.modes import Modes
from shiftboss_runner.agents.pipes import Pipes
from shiftboss_runner.checkup.probe import Probe, end_of

_AUTH_REQUIRED = -32000
_METHOD_NOT_FOUND = -32601


@dataclass
class Handshake:
    # As reported by the agent.
    name: str = ""
    version: str = ""
    # Why the agent does not start, and its own error text.
    failure: str = ""
    error_text: str = ""
    fix: str = ""  # If the failure has one of its own.
    wants_log_in: bool = False
    modes: Modes | None = None


class _Refused(Exception):
    def __init__(self, method: str, error: dict[str, Any]) -> None:
        self.method, self.error = method, error


async def perform_handshake(probe: Probe, command: Sequence[str]) -> Handshake:
    found = Handshake()
    with tempfile.TemporaryFile() as errors:
        async with contextlib.aclosing(_Connection()) as connection:
            try:
                async with (
                    probe.started(command, *connection.pipes.theirs, errors),
                    asyncio.timeout(probe.seconds),
                    in_background(connection.refuse_to_log_in),
                ):
                    await _open_conversation(connection, probe.directory, found)
            except _Refused as refused:
                found.wants_log_in = refused.error.get("code") == _AUTH_REQUIRED
                found.failure = "" if found.wants_log_in else f"it refused {refused.method}"
                found.error_text = str(refused.error.get("message", ""))
            except TimeoutError:
                limit = format_duration(timedelta(seconds=probe.seconds))
                found.failure = f"it did not answer within {limit}"
            except EOFError:
                found.failure = f"it {connection.pipes.fault or 'ended before it answered'}"
            except OSError as error:
                found.failure = f"it cannot be run ({error.strerror})"
            if found.failure and not found.error_text:
                found.error_text = end_of(errors) or connection.pipes.last_invalid_line
    return found


async def _open_conversation(connection: "_Connection", directory: str, found: Handshake) -> None:
    await connection.pipes.open()
    client = {"name": "shiftboss", "version": version("shiftboss")}
    response = await connection.call(
        "initialize",
        protocolVersion=protocol_version.VERSION,
        clientInfo=client,
        clientCapabilities={},
    )
    match response:
        case {"agentInfo": {"name": str(name), **rest}}:
            found.name, found.version = name, str(rest.get("version") or "")
    if mismatch := protocol_version.mismatch(response):
        found.failure, found.fix = f"it {mismatch}", protocol_version.WAY_OUT
        return
    match await connection.call("session/new", cwd=directory, mcpServers=[]):
        case {"sessionId": str()} as state:
            found.modes = Modes.in_message(state)
        case _:
            found.failure = "it opened no conversation"


class _Connection:
    """A minimal JSON-RPC client. The `acp` package is slow to import, and logs to the terminal."""

    def __init__(self) -> None:
        self.pipes = Pipes()
        self._calls = 0

    async def call(self, method: str, **params: object) -> object:
        self._calls += 1
        await self._send(id=self._calls, method=method, params=params)
        while (message := await self.pipes.receive()) is not None:
            if "method" in message and "id" in message:
                refusal = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
                await self._send(id=message["id"], error=refusal)
            elif message.get("id") == self._calls:
                if message.get("error"):
                    raise _Refused(method, message["error"])
                return message.get("result")
        raise EOFError

    async def refuse_to_log_in(self) -> None:
        await self.pipes.wants_log_in.wait()
        raise _Refused("session/new", {"code": _AUTH_REQUIRED})

    async def aclose(self) -> None:
        await self.pipes.close()

    async def _send(self, **message: object) -> None:
        await self.pipes.send({"jsonrpc": "2.0", **message})
