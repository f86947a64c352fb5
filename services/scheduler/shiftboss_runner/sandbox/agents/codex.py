"""What Codex needs in a sandbox."""

import tomllib
from collections.abc import Mapping
from typing import Any

import tomlkit

from shiftboss_runner.sandbox.agents import clouds, settings
from shiftboss_runner.sandbox.agents.histories import FileHistory
from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant

_CONFIG = "config.toml"
_FILES = (
    *(_CONFIG, "*.config.toml", ".env", "hooks.json", "models_cache.json", "installation_id"),
    "*.md",
)
_FOLDERS = (
    *("skills", "prompts", "rules", "agents", "hooks", "plugins"),
    "packages/standalone",  # Where its installer puts it.
)
_FILE_SETTINGS = ("model_instructions_file", "model_catalog_json")
_HOSTS = ("api.openai.com", "chatgpt.com", "auth.openai.com")
TOKEN_URL = "https://auth.openai.com/oauth/token"
CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
_URL_VARIABLE = "CODEX_REFRESH_TOKEN_URL_OVERRIDE"
# The runner answers this. With no TLS, Codex need not be given another certificate to trust.
_URL_INSIDE = "http://auth.openai.com/oauth/token"
_LOCAL_PROVIDERS = {"ollama": "localhost:11434", "lmstudio": "localhost:1234"}

HISTORY = FileHistory(
    wanted=("sessions/*/*/*/rollout-*-{id}*.jsonl*",),
    accepted=r"sessions/\d{4}/\d\d/\d\d/rollout-[\w-]+\.jsonl",
)


def needs(start: Start) -> Needs:
    folder = start.place("CODEX_HOME", ".codex")
    copies = settings.files_in(start, folder, *_FILES)
    try:
        config = tomllib.loads(copies.get(_CONFIG, b"").decode())
        copies[_CONFIG] = tomlkit.dumps(_for_sandbox(config)).encode()
    except ValueError:  # Codex reports this itself.
        config = {}
    if ".env" in copies:  # A proxy there would replace the sandbox's.
        copies[".env"] = settings.env_lines(copies[".env"], lambda n: n[-6:].upper() != "_PROXY")
    # Codex reads the file itself. Here it only chooses hosts.
    from_file = settings.parse_env(copies.get(".env", b""))
    url = start.variables.get(_URL_VARIABLE) or TOKEN_URL
    client = {"client_id": start.variables.get("CODEX_APP_SERVER_LOGIN_CLIENT_ID") or CLIENT_ID}
    fields = ("access_token", "refresh_token", "")
    log_in = LogIn(
        "auth.json", "tokens", *fields, url, client, sends_json=True, asked_at=_URL_INSIDE
    )
    variables = start.with_prefix("OPENAI_", "CODEX_", "MODEL_PROVIDER")
    variables[_URL_VARIABLE] = _URL_INSIDE
    variables |= dict.fromkeys(("CODEX_HOME", "CODEX_SQLITE_HOME"), str(folder))
    named = (settings.path_in(start, str(config.get(key))) for key in _FILE_SETTINGS)
    skills = start.home / settings.SHARED_SKILLS
    hooks = settings.parse_json(copies.get("hooks.json"))
    program = {"command": variables.get("CODEX_PATH")}
    grant = (
        Grant(variables=variables, ignored_hosts=["ab.chatgpt.com"])
        + Grant(hosts=settings.hosts_of([from_file.get("OPENAI_BASE_URL")]))
        + _vendor(start, config | settings.parse_json(variables.get("CODEX_CONFIG")))
        + settings.shown(start, *(folder / name for name in _FOLDERS), skills, *named)
        + settings.named_by(start, "CODEX_CA_CERTIFICATE")
        + settings.programs_in(start, folder, config, hooks, program)
    )
    trusted = [variables.get("CODEX_CA_CERTIFICATE", "")]
    return Needs(folder, copies, [log_in.file], [log_in], grant, certificates=trusted)


def _for_sandbox(config: Mapping[str, Any]) -> dict[str, Any]:
    # Apps are the connectors of the user's account, such as their mail, and Codex may not ask.
    features = {"apps": False} | settings.table(config, "features")
    if not config.get("plugins"):  # Else it clones its catalogue from GitHub at each start.
        features = features | {"plugins": False}
    kept = {key: value for key, value in config.items() if key not in ("sqlite_home", "log_dir")}
    quiet = {"check_for_update_on_startup": False, "analytics": {"enabled": False}}
    return kept | quiet | {"features": features}


def _vendor(start: Start, config: dict[str, Any]) -> Grant:
    config = config | settings.table(config, "profiles", str(config.get("profile")))
    name = str(start.variables.get("MODEL_PROVIDER") or config.get("model_provider"))
    provider = settings.table(config, "model_providers", name)
    urls = [provider.get("base_url"), config.get("openai_base_url"), config.get("chatgpt_base_url")]
    hosts = [*_HOSTS, *settings.hosts_of(urls)]
    hosts += settings.base_urls(start.with_prefix("OPENAI_", "CODEX_"))
    if name in _LOCAL_PROVIDERS and not provider.get("base_url"):
        hosts.append(_LOCAL_PROVIDERS[name])
    keys = [provider.get("env_key"), *settings.table(provider, "env_http_headers").values()]
    grant = Grant(variables={n: v for n, v in start.variables.items() if n in keys}, hosts=hosts)
    if name == "amazon-bedrock":
        region = settings.table(provider, "aws").get("region")
        grant += clouds.aws(start, region, clouds.BEDROCK + clouds.MANTLE)
    return grant
