"""The MCP server: registers the tools, and turns failures into messages that a model can act on."""

from typing import Any

import grpc
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import ValidationError

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss_cli.mcp.reading import ReadTools
from shiftboss_cli.mcp.steering import ControlTools
from shiftboss_cli.render.errors import explain_locally
from shiftboss_client import Client
from shiftboss_client.retries import OutcomeUnknown
from shiftboss_common.auth.tokens import unverified_caller
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.text.plain import one_line, plain, suggestion
from shiftboss_common.text.quoting import NOTICE

_INSTRUCTIONS = (
    "Shiftboss queues tasks for coding agents, and starts each when a machine has room. Name a"
    f" task by its id or its title. {NOTICE}"
)
_FAULTS_NAMED = 5


class ToolServer(MCPServer):
    def __init__(self, client: Client) -> None:
        super().__init__("shiftboss", instructions=_INSTRUCTIONS, log_level="WARNING")
        self._client = client
        for group in (ReadTools(client), ControlTools(client)):
            hints = ToolAnnotations(read_only_hint=isinstance(group, ReadTools))
            for tool in (getattr(group, name) for name in vars(type(group)) if name[0] != "_"):
                description = " ".join(tool.__doc__.split())
                self.add_tool(
                    tool, description=description, annotations=hints, structured_output=False
                )
        if (caller := unverified_caller(client.token)) and caller.role == ROLE_ORCHESTRATOR:
            self.remove_tool("retry_task")  # The scheduler would refuse it.

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        await self._check_names(name, arguments)
        given = {key: value for key, value in arguments.items() if value is not None}
        try:
            with self._client.retrier.separate_command():
                return await super().call_tool(name, given, context)
        except ToolError as error:
            match cause := error.__cause__:
                case ValidationError():
                    answer = _faults(cause)
                case grpc.RpcError():
                    answer = self._client.explain(cause)
                case OutcomeUnknown():
                    answer = f"{cause} The tools list_tasks and read_task show that too."
                case ShiftbossError() | OSError():
                    answer = explain_locally(cause)
                case UnicodeEncodeError():
                    answer = "An argument is not valid Unicode; remove its lone surrogates."
                case _:
                    raise
            raise ToolError(plain(answer)) from None

    async def _check_names(self, name: str, arguments: dict[str, Any]) -> None:
        """Reject unknown tools and arguments. The library would ignore a misspelt `after`."""
        tools = {tool.name: tool.input_schema["properties"] for tool in await self.list_tools()}
        if name not in tools:
            raise ToolError(f'There is no tool "{one_line(name, 60)}"; {suggestion(name, tools)}')
        if unknown := min(arguments.keys() - tools[name].keys(), default=None):
            remedy = suggestion(unknown, tools[name]) if tools[name] else "it takes none."
            raise ToolError(f'{name} has no argument "{one_line(unknown, 60)}"; {remedy}')


def _faults(error: ValidationError) -> str:
    faults = (
        f"{one_line('.'.join(map(str, fault['loc'])), 60)}: {one_line(fault['msg'], 200)}."
        for fault in error.errors()[:_FAULTS_NAMED]
    )
    return f"Nothing was done. {' '.join(faults)} Correct that, and call again."
