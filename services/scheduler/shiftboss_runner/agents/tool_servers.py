"""The MCP servers that Shiftboss gives an agent, besides those of the agent's own settings."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shiftboss_common.contracts import verdicts
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.home import Home, write_private
from shiftboss_runner.agents import screenshots
from shiftboss_runner.agents.requests import Request
from shiftboss_runner.output.spool import Spool
from shiftboss_runner.runs import reviewing
from shiftboss_runner.sandbox import tools
from shiftboss_runner.sandbox.spec import Grant, Mount

# The scheduler enforces the orchestrator's limits on these tools, so they need no approval.
ORCHESTRATOR_TOOLS = (
    *("list_tasks", "read_task", "start_task", "send_message", "approve_plan", "drop_task"),
    *("set_priority", "pause_task", "resume_task", "update_card", "search", "machines"),
    *("move_task", "answer_questions"),
)
# The flags keep Python from importing modules from the task's directory or PYTHONPATH.
_PYTHON_MODULE = (sys.executable, "-E", "-P", "-m")


@dataclass(frozen=True)
class ToolServer:
    """A program that the agent starts, and talks to on its standard input and output."""

    name: str  # OpenCode's permission rules need it to start with "shiftboss-" or "project-".
    command: Sequence[str]
    harmless: Sequence[str] = ()  # Tools allowed at every access level.
    acting: Sequence[str] = ()  # Tools allowed with `edit` access or more.
    variables: Mapping[str, str] = field(default_factory=dict)
    needs: Grant = field(default_factory=Grant)  # In the agent's sandbox, if it has one.

    def as_parameter(self) -> dict[str, object]:
        program, *arguments = self.command
        env = [{"name": name, "value": value} for name, value in self.variables.items()]
        return {"name": self.name, "command": program, "args": arguments, "env": env}

    def tool_in(self, request: Request) -> str | None:
        """Return which of this server's tools a request calls, if any.

        Only fields that the model cannot choose are used.
        """
        match request.call:
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}}:
                return str(tool) if server == self.name else None
            case {"_meta": {"is_mcp_tool_call": True}}:  # Codex.
                ours = request.input.get("server") == self.name
                return str(request.input.get("tool")) if ours else None
        name = str(request.call.get("name") or request.title)
        for prefix in (f"mcp__{self.name}__", f"{self.name}_"):  # Claude, and OpenCode.
            if request.kind == "other" and name.startswith(prefix):
                return name.removeprefix(prefix)
        return None


def of_run(spool: Spool, addresses: Mapping[str, str] | None = None) -> list[ToolServer]:
    """Return a run's servers. A sandboxed orchestrator's needs the services' `addresses`."""
    if spool.assignment.HasField("briefing"):
        return [_tasks(spool, addresses)]
    if is_reviewer(spool.assignment.task):
        return [_verdict(spool)]
    return [_desktop(spool)] if spool.assignment.HasField("desktop") else []


def _tasks(spool: Spool, addresses: Mapping[str, str] | None) -> ToolServer:
    path, home = spool.folder / "token", spool.folder.parents[1]
    write_private(path, spool.assignment.briefing.token.encode())
    needs = Grant([Mount.of(path)], tools.own_python())
    if addresses:
        # Imported on demand, since a runner may never make a sandbox.
        from shiftboss_runner.sandbox import orchestrator_tools

        real, home = Home(home), spool.folder / "tools"
        needs += orchestrator_tools.prepare(home, real, spool.assignment.run, addresses)
    return ToolServer(
        "shiftboss-tasks",
        [*_PYTHON_MODULE, "shiftboss_cli", "mcp"],
        harmless=ORCHESTRATOR_TOOLS,
        variables={"SHIFTBOSS_HOME": str(home), "SHIFTBOSS_TOKEN_FILE": str(path)},
        needs=needs,
    )


def _verdict(spool: Spool) -> ToolServer:
    asked, folder = spool.assignment.task.reviewing, reviewing.verdict_folder(spool)
    ranked = [work.task for work in asked.works] if asked.ranks else []
    module, file = "shiftboss_runner.agents.verdict_tool", folder / reviewing.VERDICT_FILE
    return ToolServer(
        verdicts.TOOL_SERVER,
        [*_PYTHON_MODULE, module, str(file), *ranked],
        harmless=[verdicts.tool_for(asked)],
        needs=Grant([Mount.of(folder, writable=True)], tools.own_python()),
    )


def _desktop(spool: Spool) -> ToolServer:
    # Passed in a file, since anyone can read a process's arguments, and agents log its environment.
    path, desktop = spool.folder / "desktop", spool.assignment.desktop
    write_private(path, desktop.SerializeToString())
    copies = screenshots.folder(spool)
    copies.mkdir(exist_ok=True)
    mounts = [Mount.of(path), Mount.of(copies, writable=True)]
    return ToolServer(
        "shiftboss-desktop",
        [*_PYTHON_MODULE, "shiftboss_desktops.tools", str(path), str(copies)],
        harmless=["screenshot"],
        acting=["click", "type", "key", "scroll", "drag"],
        needs=Grant(mounts, tools.own_python(), hosts=[f"localhost:{desktop.vnc_port}"]),
    )
