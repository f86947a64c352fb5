"""What Claude Code needs in a sandbox."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftboss_common.contracts import agent_accounts
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.agents import clouds, settings
from shiftboss_runner.sandbox.agents.histories import FileHistory
from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant

_STATE = ".claude.json"
_FILES = ("settings.json", "keybindings.json", "remote-settings.json", "policy-limits.json", "*.md")
_FOLDERS = (
    *("skills", "agents", "commands", "rules", "hooks", "plugins", "output-styles"),
    "local",  # One of the places where Claude Code installs itself.
)
_CREDENTIALS = ".credentials.json"
_CLIENT_ID = "9d1c250a-e61b-44d9-88ed-5944d1962f5e"
_CERTIFICATES = "NODE_EXTRA_CA_CERTS"
_HOSTS = ("api.anthropic.com", "platform.claude.com")
_IGNORED_HOSTS = (
    *("downloads.claude.ai", "cdn.growthbook.io", "http-intake.logs.us5.datadoghq.com"),
    "mcp-proxy.anthropic.com",  # The connectors of the user's account, such as their mail.
)
_ON_AWS = {
    "BEDROCK": clouds.BEDROCK,
    "MANTLE": clouds.MANTLE,
    "ANTHROPIC_AWS": clouds.ANTHROPIC_ON_AWS,
}
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
}
_LOG_IN = re.compile(r"apiKeyHelper|(ANTHROPIC|CLAUDE_CODE)_(API_KEY|O?AUTH_TOKEN|USE_\w+)")
REFRESH_TOKEN = "CLAUDE_CODE_OAUTH_REFRESH_TOKEN"  # Never passed in, wherever it is set.
_MAX_NAME_CHARACTERS = 200  # Claude cuts a longer folder name here, and adds a hash.
_ID = r"[0-9a-f-]{36}"

HISTORY = FileHistory(
    wanted=("projects/*/{id}.jsonl", "projects/*/{id}/**/*", "tasks/{id}/*.json"),
    accepted=rf"<place>((?<=.{{{_MAX_NAME_CHARACTERS}}})-\w+)?/{_ID}"
    rf"(\.jsonl|/(subagents|tool-results)/[\w-][\w.-]*)|tasks/{_ID}/\d+\.json",
)


def needs(start: Start) -> Needs:
    folder = start.place("CLAUDE_CONFIG_DIR", ".claude")
    copies = settings.files_in(start, folder, *_FILES)
    state_folder = start.place("CLAUDE_CONFIG_DIR", "")
    state = _of_project(start, settings.files_in(start, state_folder, _STATE).get(_STATE))
    copies[_STATE] = json.dumps(state).encode()
    own = settings.parse_json(copies.get("settings.json"))
    variables = start.with_prefix("ANTHROPIC_", "CLAUDE_", "MAX_", "MCP_", "BASH_", "DISABLE_")
    variables.pop(REFRESH_TOKEN, None)
    if settings.table(own, "env").pop(REFRESH_TOKEN, ""):
        copies["settings.json"] = json.dumps(own).encode()
    log_in = _log_in(start, folder)
    # This setting would replace the variable by which it trusts the runner's token endpoint.
    if certificates := settings.table(own, "env").pop(_CERTIFICATES, ""):
        copies["settings.json"] = json.dumps(own).encode()
        variables[_CERTIFICATES] = str(certificates)
    if macos.is_here() and not (folder / _CREDENTIALS).is_file():
        _check_log_in(
            agent_accounts.owner_of(str(folder)) or "claude",
            [*variables, *own, *settings.table(own, "env")],
        )
    # With this set, `.claude.json` is in the folder too, where the task's check cannot read it.
    variables |= _QUIET | {"CLAUDE_CONFIG_DIR": str(folder)}
    memory = folder / _conversations_of(start.checkout) / "memory"
    grant = (
        Grant(variables=variables, ignored_hosts=_IGNORED_HOSTS)
        + _vendor(start, {**start.variables, **settings.table(own, "env")})
        + settings.shown(start, *(folder / name for name in _FOLDERS), memory)
        + settings.named_by(start, "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY")
        + settings.programs_in(start, folder, own, state)
    )
    history = _conversations_of(start.directory)
    trusted = [str(certificates)]
    return Needs(folder, copies, [_CREDENTIALS], [log_in], grant, history, certificates=trusted)


def _log_in(start: Start, folder: Path) -> LogIn:
    key = "claudeAiOauth"
    content = settings.files_in(start, folder, _CREDENTIALS).get(_CREDENTIALS)
    stored = settings.table(settings.parse_json(content), key)
    parameters = {"client_id": str(stored.get("clientId") or _CLIENT_ID)}
    if isinstance(scopes := stored.get("scopes"), list):
        parameters["scope"] = " ".join(map(str, scopes))
    server = start.variables.get("CLAUDE_CODE_CUSTOM_OAUTH_URL") or "https://platform.claude.com"
    url = f"{server.rstrip('/')}/v1/oauth/token"
    fields = ("accessToken", "refreshToken", "expiresAt")
    docs = "GET /.*"  # Its documentation is on the same host.
    return LogIn(_CREDENTIALS, key, *fields, url, parameters, sends_json=True, relayed=docs)


def _check_log_in(agent: str, names: list[str]) -> None:
    if not any(map(_LOG_IN.fullmatch, names)):
        raise FailedPrecondition(
            "Claude Code's log-in is in the keychain, which a sandbox cannot open; run `claude"
            f" setup-token`, and put the token in `env` under [agents.{agent}] in config.toml as"
            " CLAUDE_CODE_OAUTH_TOKEN, or use --no-sandbox."
        )


def _of_project(start: Start, content: bytes | None) -> dict[str, Any]:
    """Leave out the other projects, whose entries have their prompts and their servers' keys."""
    state = settings.parse_json(content)
    ours = (str(start.checkout), str(start.directory))
    projects = {
        path: {key: value for key, value in settings.table(entry).items() if key != "history"}
        for path, entry in settings.table(state, "projects").items()
        if path in ours
    }
    return state | {"projects": projects, "githubRepoPaths": {}}


def _vendor(start: Start, variables: Mapping[str, Any]) -> Grant:
    def uses(cloud: str) -> bool:
        return str(variables.get(f"CLAUDE_CODE_USE_{cloud}")).lower() in ("1", "true", "yes", "on")

    own = {name: value for name, value in variables.items() if name.startswith("ANTHROPIC_")}
    grant = Grant(hosts=[*_HOSTS, *settings.base_urls(own)])
    for cloud, service in _ON_AWS.items():
        if uses(cloud):
            grant += clouds.aws(start, variables.get("AWS_REGION"), service)
    if uses("ANTHROPIC_GOOGLE_CLOUD"):
        grant += Grant(hosts=["claude.googleapis.com"]) + clouds.vertex(start, [])
    if uses("VERTEX"):
        regions = [value for name, value in variables.items() if name.startswith("VERTEX_REGION_")]
        grant += clouds.vertex(start, [variables.get("CLOUD_ML_REGION") or "us-east5", *regions])
    if uses("FOUNDRY") and (resource := variables.get("ANTHROPIC_FOUNDRY_RESOURCE")):
        grant += Grant(hosts=[f"{resource}.services.ai.azure.com"])
    return grant


def _conversations_of(directory: Path) -> str:
    # JavaScript counts a character outside the basic plane as two.
    text = re.sub("[^\0-\uffff]", "--", str(directory.resolve()))
    return f"projects/{re.sub('[^a-zA-Z0-9]', '-', text)[:_MAX_NAME_CHARACTERS]}"
