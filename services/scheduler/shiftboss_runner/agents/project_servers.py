"""The MCP servers that a project names in its .shiftboss.toml.

The agent starts them, so they are in its sandbox, to which the file adds nothing.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.contracts.agent_accounts import LOG_IN_VARIABLES
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.home import write_private
from shiftboss_common.text.plain import encodable
from shiftboss_runner.agents.tool_servers import ToolServer
from shiftboss_runner.host import layouts, mcp_servers, project_trust, projects
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.keeper.contract import Job
from shiftboss_runner.runs.run import Run
from shiftboss_runner.sandbox.spec import Grant, Mount

_FOLDER = "mcp-servers"  # In the run's spool.
_VARIABLES = "variables"
_LOG_INS = LOG_IN_VARIABLES | {"copilot": ("COPILOT_GITHUB_TOKEN",), "vibe": ("MISTRAL_API_KEY",)}
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class ProjectServer(ToolServer):
    url: str = ""  # In place of a command.

    def as_parameter(self) -> dict[str, object]:
        if self.url:
            return {"type": "http", "name": self.name, "url": self.url, "headers": []}
        return super().as_parameter()


def of_run(run: Run, directory: str) -> list[ToolServer]:
    """Return the servers of a run's project. Raise if they may not run where its agent does."""
    # An orchestrator's sandbox holds a token, and a reviewer is to run none of the work it judges.
    if run.task.orchestrator or is_reviewer(run.task):
        return []
    if run.work:
        top, project = Path(run.task.worktree), run.work.repository
    else:
        checkout, project = layouts.locate(directory)
        top = checkout or Path(directory)
    try:
        named = projects.settings(project).mcp_servers
    except InvalidArgument as error:  # An agent in place may be asked to repair the file.
        run.note(encodable(f"The project's MCP servers, if it has any, are left out: {error}"))
        return []
    if not run.context.sandboxes.confines(run.task):
        project_trust.check_servers(run.context.home, project, named)
    folder = run.spool.folder / _FOLDER
    return [_server(folder, top, name, given) for name, given in named.items()]


def pass_variables(run: Run, profile: Profile, job: Job) -> None:
    """Give the servers' commands the agent's variables, except its API keys and its log-in.

    Agents differ in which they pass on: Codex drops even the sandbox's proxy. They go in a file,
    since Claude Code puts what the client says of a server in a process's arguments.
    """
    if not (folder := run.spool.folder / _FOLDER).exists():
        return
    spec = run.sandbox_specs.get(run.spool.folder)
    variables = spec.variables if spec else job["environment"]
    _write(folder / _VARIABLES, *variable_lines(profile, variables))


def variable_lines(profile: Profile, variables: Mapping[str, str]) -> list[str]:
    """Return the shell lines that set a server's variables."""
    withheld = [*profile.api_keys, *_LOG_INS.get(profile.like, ())]
    exports = [
        # With `command`, a variable that the shell holds read-only does not end it.
        f"command export {name}={shlex.quote(value)}"
        for name, value in variables.items()
        if _SHELL_NAME.fullmatch(name) and name not in withheld
    ]
    return [*exports, *(f"unset {name}" for name in withheld)]  # The agent may pass them on.


def _server(folder: Path, top: Path, name: str, given: Mapping[str, str]) -> ProjectServer:
    if "url" in given:
        return ProjectServer(mcp_servers.PREFIX + name, (), url=given["url"])
    folder.mkdir(exist_ok=True)
    script = folder / f"{name}.sh"
    _write(
        script,
        shlex.join([".", str(folder / _VARIABLES)]),
        f"cd {shlex.quote(str(top))} || exit",
        given["command"],
    )
    command = ["/bin/sh", str(script)]
    return ProjectServer(mcp_servers.PREFIX + name, command, needs=Grant([Mount.of(folder)]))


def _write(path: Path, *lines: str) -> None:
    write_private(path, "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
