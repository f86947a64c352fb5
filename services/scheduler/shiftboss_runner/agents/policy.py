"""Decides which of an agent's permission requests the task's access level covers."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from shiftboss_common import worktree_folders
from shiftboss_common.home import Home
from shiftboss_runner.agents.project_servers import ProjectServer
from shiftboss_runner.agents.requests import Request, resolved
from shiftboss_runner.agents.tool_servers import ToolServer
from shiftboss_runner.host.profiles import Level, Profile

# Editing one of these files can make a command run, or widen an agent's permissions.
_SETTINGS = {
    *(".git", ".config", ".shiftboss.toml", ".agents", ".mcp.json", ".claude", ".claude.json"),
    *(".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc"),
    *(".qwen", ".vibe", ".copilot"),
}
# Copilot CLI keeps such files in `.github`, among ordinary ones.
_IN_GITHUB = {"hooks", "copilot", "mcp.json", "lsp.json"}
_WORD = re.compile(r"""[^\s"'`,:;()<>\[\]]+""")


class Ruling(Enum):
    GRANT = auto()
    ASK = auto()
    DENY = auto()


@dataclass(frozen=True)
class Policy:
    profile: Profile
    level: Level = "ask"
    planning: bool = False
    mode: str = ""  # The agent's own name for its current mode.
    servers: Sequence[ToolServer] = ()

    def rule(self, request: Request) -> Ruling:
        if request.kind in ("read", "search") or self._covers_tool(request):
            return Ruling.GRANT
        if self.planning and request.kind != "fetch":  # Nobody can tell what a command changes.
            return Ruling.DENY
        if self.level == "full":
            return Ruling.GRANT
        # A fetch or another tool may act from the vendor's servers, where no sandbox reaches.
        if self.profile.runs_unasked and self._stays_inside(request):
            return Ruling.GRANT
        if request.kind == "switch_mode" and self.mode:
            # The agent chose to plan first, and continues in its strictest mode.
            return Ruling.GRANT
        agent_judged = bool(self.mode) and self.mode == self.profile.edit_mode
        if self.level == "edit" and not agent_judged and (paths := self._edited(request)):
            plain = all(self._is_plain(request.directory, path) for path in paths)
            return Ruling.GRANT if plain else Ruling.ASK
        return Ruling.ASK

    def after_granting(self, request: Request) -> "Policy":
        # The agent will now ask before ordinary edits too.
        if request.kind == "switch_mode" and self.mode:
            return replace(self, mode=self.profile.modes.get("ask", [self.mode])[0])
        return self

    def _covers_tool(self, request: Request) -> bool:
        may_act = self.level != "ask" and not self.planning
        return any(
            server.tool_in(request) in (*server.harmless, *(server.acting if may_act else ()))
            for server in self.servers
        )

    def _stays_inside(self, request: Request) -> bool:
        # A project's server has only what the agent's own commands have.
        projects = (server for server in self.servers if isinstance(server, ProjectServer))
        is_projects = any(server.tool_in(request) for server in projects)
        return request.kind == "execute" or request.is_edit or is_projects

    def _edited(self, request: Request) -> list[str]:
        # Use the title, or an agent that never lists its files could edit only with full access.
        if request.kind == "edit" and request.has_only_title and not self.mode:
            return [word for word in _WORD.findall(request.title) if word != "."]
        return request.paths if request.is_edit else []

    def _is_plain(self, directory: Path, path: str) -> bool:
        real = resolved(directory, path)
        if directory not in real.parents:
            return False
        if home := self.profile.shiftboss_home:
            # Protect Shiftboss's own folders, except one that contains the task's directory. Their
            # ancestors are protected too, since moving a folder moves its contents.
            for own in (home.resolve(), *worktree_folders.existing(Home(home))):
                if own.is_relative_to(real) or (
                    own in real.parents and own not in directory.parents
                ):
                    return False
        # Check both the given and the resolved path, since a settings file may be a symlink.
        given = directory / os.path.expanduser(path)  # noqa: PTH111 - Path's can raise.
        names = set(real.relative_to(directory).parts)
        for folder in given.parents:  # The directory itself may be named through a link.
            if resolved(directory, str(folder)) == directory:
                names.update(given.relative_to(folder).parts)
        settings = _SETTINGS | {f".{self.profile.name}".casefold()}
        names = {name.casefold() for name in names}
        # A folder that is moved to `.github` may have any of them.
        is_github = ".github" in (real.name.casefold(), given.name.casefold())
        return not (names & settings or is_github or (".github" in names and names & _IN_GITHUB))
