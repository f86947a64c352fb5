"""The JSON-RPC connection to an agent's process, and its current conversation."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeVar

from acp import WIRE_VALIDATION_CONTEXT, RequestError, schema
from acp.connection import Connection
from pydantic import BaseModel

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.loops import in_background
from shiftboss_runner.agents import dialects, meter, protocol_version
from shiftboss_runner.agents.failures import AUTH_REQUIRED
from shiftboss_runner.agents.pipes import Pipes
from shiftboss_runner.agents.tool_servers import ToolServer
from shiftboss_runner.host.profiles import Profile

_QUIET_SECONDS = 0.2

Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], message: object) -> Model:
    """Validate an agent's message as the protocol asks: an unknown value gets its default."""
    return model.model_validate(message, context=WIRE_VALIDATION_CONTEXT)


class AgentConnection:
    def __init__(
        self,
        pipes: Pipes,
        profile: Profile,
        handle: Callable[[str, Any, bool], Awaitable[Any]],
        servers: Sequence[ToolServer] = (),
    ) -> None:
        self._rpc = Connection(self._receive, pipes)
        self._pipes = pipes
        self.profile = profile  # Replaced once the agent has reported its name.
        self._handle = handle
        self._servers = [server.as_parameter() for server in servers]
        self.servers_left_out: list[str] = []
        self._dialect = dialects.Dialect()
        self._can_close = False
        self.can_steer = False
        self.takes_images = False
        self.remaining_usd: Callable[[], float | None] = lambda: None
        self._earlier_ids: list[str] = []
        self.directory = ""
        self.id = ""
        self.message_count = 0

    async def open(self, directory: str, environment: Mapping[str, str], earlier_id: str) -> Any:
        """Load the earlier conversation if possible, or else begin a new one. Return its state."""
        self.directory = directory
        async with in_background(self._refuse_to_log_in):
            earlier_id = earlier_id if await self._initialize() else ""
            try:
                return await self._load_or_begin(earlier_id)
            except RequestError as error:
                method = self.profile.api_key_method
                has_key = any(environment.get(key) for key in self.profile.api_keys)
                if not (error.code == AUTH_REQUIRED and method and has_key):
                    raise
                await self._request("authenticate", methodId=method)
                return await self._load_or_begin(earlier_id)

    async def begin_anew(self) -> Any:
        if self._can_close:  # Claude keeps a process for each conversation.
            with contextlib.suppress(RequestError):
                await self.call("session/close")
        self._earlier_ids.append(self.id)
        return await self._load_or_begin("")

    def is_replaced(self, id: str) -> bool:
        return id != self.id and id in self._earlier_ids

    async def call(self, method: str, **params: object) -> Any:
        return await self._request(method, sessionId=self.id, **params)

    async def cancel(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self._rpc.send_notification("session/cancel", {"sessionId": self.id})

    async def close(self) -> None:
        await self._rpc.close()

    async def _initialize(self) -> bool:
        """Send `initialize`, and return whether the agent can load a conversation."""
        response = await self._request(
            "initialize",
            protocolVersion=protocol_version.VERSION,
            clientInfo={"name": "shiftboss", "version": version("shiftboss")},
            clientCapabilities={
                "elicitation": {"form": {}},
                # Makes Codex and Claude send a command's exit code along with its output.
                "_meta": {"terminal_output": True},
            },
        )
        if mismatch := protocol_version.mismatch(response):
            raise FailedPrecondition(f"{self.profile.name} {mismatch}; {protocol_version.WAY_OUT}.")
        match response:
            case {"agentInfo": {"name": str(name)}}:
                self.profile = self.profile.identified_as(name)
        if self.profile.identified:
            self._dialect = dialects.of(self.profile.like)
        match response:
            case {"agentCapabilities": {"sessionCapabilities": {"close": dict()}}}:
                self._can_close = True
        match response:
            case {"agentCapabilities": {"promptCapabilities": {"image": True}}}:
                self.takes_images = True
        match response:
            case {"_meta": {"steering": {"supported": True}}}:
                self.can_steer = True
        match response:
            case {"agentCapabilities": {"mcpCapabilities": {"http": True}}}:
                pass
            case _:
                self.servers_left_out = [str(s["name"]) for s in self._servers if "url" in s]
                self._servers = [server for server in self._servers if "url" not in server]
        match response:
            case {"agentCapabilities": {"loadSession": True}}:
                return True
        return False

    async def _refuse_to_log_in(self) -> None:
        await self._pipes.wants_log_in.wait()
        raise RequestError(AUTH_REQUIRED, "it waits for a log-in in a browser")

    async def _load_or_begin(self, earlier_id: str) -> Any:
        params: dict[str, object] = {"cwd": self.directory, "mcpServers": self._servers}
        profile = self.profile
        meta = {**profile.session_meta, **(profile.server_meta if self._servers else {})}
        if meta := meter.for_claude(meta, self.remaining_usd()):
            params["_meta"] = meta
        if earlier_id:
            try:
                state = await self._request("session/load", sessionId=earlier_id, **params)
            except RequestError as error:
                if error.code == AUTH_REQUIRED:
                    raise
            else:
                await self._until_quiet()
                self.id = earlier_id
                return state
        state = await self._request("session/new", **params)
        self.id = parse(schema.NewSessionResponse, state).session_id
        return state

    async def _until_quiet(self) -> None:
        """Wait until the agent stops sending messages.

        An agent may answer `session/load` before it has finished replaying the history, and the
        replay must not be recorded as new output.
        """
        seen = None
        while seen != self.message_count:
            seen = self.message_count
            await asyncio.sleep(_QUIET_SECONDS)

    async def _request(self, method: str, **params: object) -> Any:
        self._dialect.request(method)
        answer = await self._rpc.send_request(method, params)
        self.message_count += 1
        ends_turn = method == "session/prompt" and isinstance(answer, dict)
        return self._dialect.answer(answer) if ends_turn else answer

    async def _receive(self, method: str, params: Any, is_notification: bool) -> Any:
        self.message_count += 1
        match method, params:
            case "session/update", {"update": update} if not self._dialect.keeps(update):
                return None
        return await self._handle(method, params, is_notification)
