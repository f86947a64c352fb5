"""Profiles of the coding agents: how to find, start and log in to each."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_FULL, Access, Task
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.contracts.agent_accounts import AddedAccount
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.text.plain import listing, suggestion
from shiftboss_runner.host import installed
from shiftboss_runner.host.installed import Installed
from shiftboss_runner.settings import AgentSettings, ModelSettings

SHELL = "shell"

_ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_OPENAI_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")
_GOOGLE_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
API_KEYS = (*_ANTHROPIC_KEYS, *_OPENAI_KEYS, *_GOOGLE_KEYS)

Level = Literal["ask", "edit", "full"]

# The profile fields that come from the user's settings, as opposed to the agent's behaviour.
_FROM_SETTINGS = (
    *("name", "command", "package", "is_adapter", "defaults"),
    *("env", "pass_api_key", "account", "shiftboss_home", "runs_unasked"),
    *("added", "installation", "hosts", "files"),
)


def level_of(access: Access.ValueType) -> Level:
    return "full" if access == ACCESS_FULL else "ask" if access == ACCESS_ASK else "edit"


def _unversioned(word: str) -> str:
    """Return the name of a program or an npm package, without its folder, scope or version."""
    return word.rpartition("/")[2].partition("@")[0]


@dataclass(frozen=True)
class Profile:
    name: str
    command: Sequence[str]
    like: str = ""  # The built-in agent whose behaviour it shares, or "" if unknown.
    # The names that the agent reports in `initialize`, in lower case and without an npm scope.
    reported_names: Sequence[str] = ()
    identified: bool = False  # Whether the running process has reported one of those names.
    # The package that brings `command`, and whether that is only an adapter for the agent.
    package: str = ""
    is_adapter: bool = False
    # The arguments that make its adapter forward the rest to the agent's own command line.
    pass_through: Sequence[str] = ()
    installation: Installed | None = None  # Set if `setup NAME` installed it.
    log_in: str = ""
    log_in_without_browser: str = ""
    api_keys: Sequence[str] = API_KEYS
    pass_api_key: bool = False
    account: str = ""  # Empty for the default, which is named after the agent.
    added: AddedAccount | None = None  # Set if it is a log-in that `account add` made.
    reports_cost: bool = True  # Also true if unknown.
    # The `authenticate` method, for an agent that does not read a key from the environment by
    # itself.
    api_key_method: str = ""
    # The agent's modes for each level and for "plan", best first. Later ones ask permission more
    # often.
    modes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The mode in which the agent edits without asking. An edit that it still asks about is not
    # routine.
    edit_mode: str = ""
    # Its mode when it `runs_unasked`, for an agent whose own sandbox would be in the way.
    unasked_mode: str = ""
    # The option that is "plan" or "default", for an agent in which planning is not a mode.
    plan_option: str = ""
    # The `_meta` of each request that opens a conversation.
    session_meta: Mapping[str, object] = field(default_factory=dict)
    # Added to `session_meta` if the agent is given MCP servers.
    server_meta: Mapping[str, object] = field(default_factory=dict)
    # Whether a tool call's title is the command line, which the agent sends nowhere else.
    title_is_command: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    # What its settings add to its sandbox.
    hosts: Sequence[str] = ()
    files: Sequence[str] = ()
    defaults: ModelSettings = field(default_factory=ModelSettings)
    # Shiftboss's own home, which a task's directory may contain.
    shiftboss_home: Path | None = None
    # Whether its commands and edits need no permission, since they cannot leave the worktree.
    runs_unasked: bool = False

    def for_task(self, task: Task, *, is_confined: bool) -> "Profile":
        at_edit = level_of(task.access) == "edit"
        return replace(self, runs_unasked=is_confined and at_edit and bool(task.worktree))

    @property
    def expected_like(self) -> str:
        """The built-in agent that this is said to be, or that its command names, or ""."""
        if self.like:
            return self.like
        names = {_unversioned(word) for word in self.command}
        named = (p for p in KNOWN if names & {p.command[0], _unversioned(p.package)})
        return next((profile.like for profile in named), "")

    @property
    def how_to_install(self) -> str:
        if self.is_adapter:
            return "run `shiftboss setup`"
        if self.package or self.installation:
            return f"run `shiftboss setup {self.like if self.package else self.name}`"
        return f"correct `command` under [agents.{self.name}] in config.toml"

    @property
    def how_to_log_in(self) -> str:
        if self.added or not self.installation:
            return self.log_in or "log in with its own command"
        program = str(self.installation.program)  # It is on no PATH.
        if not self.package:
            return f"log in with `{shlex.quote(program)}`"
        return self.log_in.replace(f"`{self.like}", f"`{shlex.join([program, *self.pass_through])}")

    def modes_for(self, level: Level, *, planning: bool) -> Sequence[str]:
        if self.runs_unasked and self.unasked_mode and not planning:
            return [self.unasked_mode]
        return self.modes.get("plan" if planning else level, ())

    def may_be(self, built_in: str) -> bool:
        """Return whether this could be the given built-in agent. A custom command could be any."""
        return self.like == built_in or not self.package

    def identified_as(self, reported_name: str) -> "Profile":
        """Return the built-in profile for the reported name, with the user's settings kept."""
        plain_name = reported_name.rpartition("/")[2].lower()
        reported = next((p for p in KNOWN if plain_name in p.reported_names), None)
        if reported is None:
            return self
        kept = {name: getattr(self, name) for name in _FROM_SETTINGS}
        if self.added:
            kept |= {"log_in": self.log_in, "log_in_without_browser": self.log_in}
        return replace(reported, identified=True, **kept)

    def check(self, access: Access.ValueType, plan_only: bool) -> None:
        """Raise if the agent has no mode for the access. Unknown agents are checked at start."""
        if not self.modes:
            return
        if (level := level_of(access)) not in self.modes:
            others = listing((other for other in self.modes if other != "plan"), "or")
            raise FailedPrecondition(
                f"{self.name} cannot keep to --access {level}; use {others}, or another agent."
            )
        if plan_only and "plan" not in self.modes:
            raise FailedPrecondition(
                f"{self.name} cannot keep to --plan-only; use --access ask, or another agent."
            )


BUILT_IN = (
    Profile(
        "claude",
        ["claude-agent-acp"],
        like="claude",
        reported_names=["claude-agent-acp", "claude-code-acp"],
        package="@agentclientprotocol/claude-agent-acp@0.101.0",
        is_adapter=True,
        pass_through=["--cli"],
        log_in="run `claude` and then /login",
        log_in_without_browser="run `claude auth login`, open its link on any device, and paste"
        " the code back",
        api_keys=_ANTHROPIC_KEYS,
        modes={
            "ask": ["default"],
            "edit": ["acceptEdits", "default"],
            "full": ["bypassPermissions", "default"],  # Root is not offered the first.
            "plan": ["plan"],
        },
        edit_mode="acceptEdits",
        session_meta={
            "claudeCode": {
                "options": {
                    # Else a model decides which commands run while it plans, and nobody is asked.
                    "settings": {"useAutoModeDuringPlan": False},
                    # Else each turn is followed by a paid model call whose answer nobody sees.
                    "promptSuggestions": False,
                }
            }
        },
    ),
    Profile(
        "codex",
        ["codex-acp"],
        like="codex",
        reported_names=["codex-acp"],
        package="@agentclientprotocol/codex-acp@2.13.0",
        is_adapter=True,
        pass_through=["cli"],
        log_in="run `codex login`",
        log_in_without_browser="run `codex login --device-auth`, and enter its code on any device",
        api_keys=_OPENAI_KEYS,
        api_key_method="api-key",
        reports_cost=False,
        modes={
            "ask": ["read-only"],
            "edit": ["workspace-write"],
            "full": ["agent-full-access"],
            # Codex's own plan mode runs any command that its sandbox allows.
            "plan": ["read-only"],
        },
        edit_mode="workspace-write",
        unasked_mode="agent-full-access",
        plan_option="collaboration_mode",
        # Else its first turn begins without the tools of an MCP server that is slow to start.
        server_meta={"mcpStartupAwaitTimeoutMs": 30_000},
    ),
    Profile(
        "gemini",
        ["gemini", "--acp"],
        like="gemini",
        reported_names=["gemini-cli"],
        package="@google/gemini-cli",
        log_in="run `gemini` and sign in",
        log_in_without_browser="run `NO_BROWSER=1 gemini`, sign in with Google, open its link on"
        " any device, and paste the code back",
        api_keys=_GOOGLE_KEYS,
        reports_cost=False,
        modes={
            "ask": ["default"],
            # In autoEdit, Gemini edits its own settings and fetches URLs without asking.
            "edit": ["default"],
            "full": ["yolo", "default"],
            "plan": ["plan"],
        },
        title_is_command=True,
        env={
            "GEMINI_CLI_TRUST_WORKSPACE": "true",  # Else it has no yolo mode.
            # Otherwise Gemini opens a browser and waits when its log-in has expired.
            "NO_BROWSER": "1",
        },
    ),
    Profile(
        "opencode",
        ["opencode", "acp"],
        like="opencode",
        reported_names=["opencode"],
        package="opencode-ai",
        log_in="run `opencode auth login`",
        log_in_without_browser="run `opencode auth login`, and choose a headless method or an API"
        " key",
        # OpenCode's permissions are set through its environment; see `host.opencode`.
        modes={"ask": ["build"], "edit": ["build"], "full": ["build"], "plan": ["plan"]},
    ),
)
_COPILOT_ASKS = "https://agentclientprotocol.com/protocol/session-modes#agent"
# A machine has these only once `setup` or config.toml names them: other programs have such names.
_FURTHER = (
    Profile(
        "copilot",
        ["copilot", "--acp"],
        like="copilot",
        reported_names=["copilot"],
        package="@github/copilot",
        log_in="run `copilot login` or, for a sandbox, put a token that may only make Copilot"
        " Requests in `env` under [agents.copilot] as COPILOT_GITHUB_TOKEN",
        api_keys=(),
        reports_cost=False,
        # Its autopilot keeps prompting itself, and its plan mode plans in a file of its own.
        modes=dict.fromkeys(("ask", "edit", "full", "plan"), (_COPILOT_ASKS,)),
        env={"COPILOT_ALLOW_ALL": "false", "COPILOT_AUTO_UPDATE": "false"},
    ),
    Profile(
        "qwen",
        ["qwen", "--acp"],
        like="qwen",
        reported_names=["qwen-code"],
        package="@qwen-code/qwen-code",
        log_in="run `qwen` and then /auth",
        reports_cost=False,
        # It starts in `auto`, where a model decides which commands run.
        modes={"ask": ["default"], "edit": ["default"], "full": ["yolo"], "plan": ["plan"]},
    ),
    Profile(
        "vibe",
        ["vibe-acp"],
        like="vibe",
        reported_names=["mistral-vibe"],
        package="mistral-vibe",
        log_in="put MISTRAL_API_KEY in ~/.vibe/.env",
        reports_cost=False,
        # It starts in `accept-edits`, and has no mode for planning.
        modes={"ask": ["ask"], "edit": ["ask"], "full": ["auto-approve"], "plan": ["ask"]},
    ),
)
KNOWN = (*BUILT_IN, *_FURTHER)


def known(name: str) -> Profile | None:
    return next((profile for profile in KNOWN if profile.name == name), None)


class Agents:
    """The agents of one machine: the built-in profiles, changed and extended by the settings."""

    def __init__(self, home: Home, settings: Mapping[str, AgentSettings]) -> None:
        self.adapters = home.path / "adapters"
        self._home = home
        self._settings = settings

    @property
    def profiles(self) -> dict[str, Profile]:
        """The agents by name. Accounts and installations are looked up each time."""
        added, records = agent_accounts.added(self._home), installed.read(self._home)
        names = (*(p.name for p in BUILT_IN), *self._settings, *records)
        named = (self._profile(name, records) for name in names if name not in added)
        profiles = {profile.name: profile for profile in named if profile.command}
        return profiles | {name: self._of_account(one, records) for name, one in added.items()}

    def _usual(self, name: str, given: AgentSettings, records: Mapping[str, Installed]) -> Profile:
        """Return a profile as it is before the settings, with the program that `setup` gave it."""
        if given.command and not given.like and name not in (p.name for p in BUILT_IN):
            return Profile(name, ())
        profile = known(given.like or name) or Profile(name, ())
        if not known(name) and (record := records.get(name)):  # It is from the registry.
            own = [str(record.start)]
            return replace(profile, command=own, package="", is_adapter=False, installation=record)
        if (record := records.get(profile.like)) and os.path.exists(record.start):  # noqa: PTH110
            command = [str(record.start), *profile.command[1:]]
            return replace(profile, command=command, installation=record)
        return profile

    def _profile(
        self, name: str, records: Mapping[str, Installed], usual: Profile | None = None
    ) -> Profile:
        given = self._settings.get(name) or AgentSettings()
        profile = usual or self._usual(name, given, records)
        if given.command:
            profile = replace(
                profile, command=given.command, package="", is_adapter=False, installation=None
            )
        # Set the variables of every agent that this could be, since none can be added after it
        # starts.
        needed = {k: v for p in KNOWN if profile.may_be(p.name) for k, v in p.env.items()}
        return replace(
            profile,
            name=name,
            env=needed | given.env,
            pass_api_key=given.pass_api_key,
            defaults=given.over(profile.defaults),
            account=given.account or "",
            hosts=given.hosts,
            files=given.files,
            shiftboss_home=self._home.path,
        )

    def _of_account(self, account: AddedAccount, records: Mapping[str, Installed]) -> Profile:
        """Return a profile with the program of the account's agent, and none of its `env`."""
        profile = self._profile(account.name, records, self._profile(account.agent, records))
        log_in = f"run `shiftboss account login {account.name}`"
        return replace(profile, added=account, log_in=log_in, log_in_without_browser=log_in)

    def kinds(self) -> dict[str, str]:
        """Return, for each agent with another name, the built-in agent that it works like."""
        kinds = {name: profile.expected_like for name, profile in self.profiles.items()}
        return {name: kind for name, kind in kinds.items() if kind not in ("", name)}

    def installed(self, path: str) -> list[str]:
        return [name for name, profile in self.profiles.items() if self.program(profile, path)]

    def program(self, profile: Profile, path: str) -> str | None:
        """Find an agent's program in a PATH, or among the adapters that `setup` installed."""
        # A relative entry would be read against the runner's directory, not the task's.
        folders = [folder for folder in path.split(os.pathsep) if folder.startswith("/")]
        folders.append(str(self.adapters / "node_modules" / ".bin"))
        wanted = profile.command[0]
        found = shutil.which(os.path.expanduser(wanted), path=os.pathsep.join(folders))  # noqa: PTH111
        return found and str(Path(found).absolute())

    def resolve(self, name: str, path: str) -> tuple[Profile, list[str]]:
        """Return an agent's profile and command line, or raise with why it cannot start."""
        profiles = self.profiles
        if not name:
            name = next((one for one in self.installed(path) if not profiles[one].added), "")
        if not name:
            raise FailedPrecondition(
                "No coding agent is installed; run `shiftboss setup`, or use `-a shell` for a"
                " plain command."
            )
        if name not in profiles:
            way_out = suggestion(name, [SHELL, *profiles])
            raise FailedPrecondition(f'There is no agent "{name}"; {way_out}')
        profile = profiles[name]
        if program := self.program(profile, path):
            return profile, [program, *profile.command[1:]]
        way_out = profile.how_to_install
        raise FailedPrecondition(
            f"The agent {name} is not installed ({profile.command[0]} was not found); {way_out}."
        )
