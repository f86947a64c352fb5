"""What OpenCode needs in a sandbox."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shiftboss_runner.sandbox.agents import clouds, codex, settings
from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.agents.opencode_history import DatabaseHistory
from shiftboss_runner.sandbox.spec import Grant, Mount

_CONFIGS = ("config.json", "opencode.json", "opencode.jsonc")
_LOG_IN_FILES = ("auth.json", "mcp-auth.json")
_LOG_INS = [
    LogIn("auth.json", provider, "access", "refresh", "expires", url, {"client_id": client})
    for provider, url, client in (
        ("openai", codex.TOKEN_URL, codex.CLIENT_ID),
        ("xai", "https://auth.x.ai/oauth2/token", "b1a00492-073a-47ea-816f-4c329264a828"),
    )
]
_QUIET = {
    f"OPENCODE_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")
}
# The hosts that OpenCode's catalogue leaves to each provider's library, and those of its log-ins.
_HOSTS = {
    "opencode": ("opencode.ai",),
    "anthropic": ("api.anthropic.com",),
    "openai": ("api.openai.com", "chatgpt.com", "auth.openai.com"),
    "google": ("generativelanguage.googleapis.com",),
    "github-copilot": ("api.githubcopilot.com",),
    "openrouter": ("openrouter.ai",),
    "xai": ("api.x.ai",),
    "groq": ("api.groq.com",),
    "mistral": ("api.mistral.ai",),
    "cerebras": ("api.cerebras.ai",),
    "cohere": ("api.cohere.com",),
    "deepinfra": ("api.deepinfra.com",),
    "perplexity": ("api.perplexity.ai",),
    "togetherai": ("api.together.xyz",),
    "vercel": ("ai-gateway.vercel.sh",),
}
_KEYS = {"ANTHROPIC_API_KEY": "anthropic", "OPENAI_API_KEY": "openai", "GEMINI_API_KEY": "google"}
_VARIABLE = re.compile(r"\{env:(\w+)\}")
_FILE = re.compile(r"\{file:([^}]+)\}")

HISTORY = DatabaseHistory()


def needs(start: Start) -> Needs:
    folder = start.place("XDG_DATA_HOME", ".local/share") / "opencode"
    config_folder = start.place("XDG_CONFIG_HOME", ".config") / "opencode"
    cache = start.place("XDG_CACHE_HOME", ".cache") / "opencode"
    configs = [settings.parse_json(content) for content in _configs(start, config_folder)]
    state = start.place("XDG_STATE_HOME", ".local/state") / "opencode"
    recent = settings.files_in(start, state, "model.json")
    catalogue = settings.files_in(start, cache, "models.json").get("models.json")
    logged_in = settings.parse_json(settings.files_in(start, folder, "auth.json").get("auth.json"))
    database = start.variables.get("OPENCODE_DB") or "opencode.db"
    own = {"OPENCODE_DB": "opencode.db", "XDG_STATE_HOME": str(folder / "state")}
    named = (settings.path_in(start, name) for name in _FILE.findall(json.dumps(configs)))
    shared = (settings.SHARED_SKILLS, ".claude/skills", ".claude/CLAUDE.md")
    # Its catalogue, plugins and language servers, which it could not download inside.
    downloads = [
        Mount(start.home / ".cache/opencode" / name, cache / name)
        for name in ("models.json", "packages", "bin")
        if start.trusts(cache / name)
    ]
    # A sandbox gets no XDG variable unless the user passes it, so moved folders are in both places.
    usual_config = [Mount(start.home / ".config/opencode", config_folder)]
    usual_data = {start.home / ".local/share/opencode": ""}
    grant = (
        Grant(usual_config if start.trusts(config_folder) else [])
        + Grant(downloads, variables=start.with_prefix("OPENCODE_") | _QUIET | own)
        + _providers(start, configs, logged_in, settings.parse_json(catalogue))
        + settings.shown(start, *_settings_folders(start, config_folder))
        + settings.shown(start, *named, *(start.home / name for name in shared))
        + settings.named_by(start, "OPENCODE_CONFIG", "OPENCODE_MODELS_PATH")
        + settings.programs_in(start, folder, *configs)
    )
    copies = {f"state/opencode/{name}": content for name, content in recent.items()}
    return Needs(folder, copies, _LOG_IN_FILES, _LOG_INS, grant, database, usual_data)


def _settings_folders(start: Start, usual: Path) -> list[Path]:
    """Return the folders of the user's settings, each prepared as OpenCode itself would.

    OpenCode installs a package from npm in each that it can write, so even an empty one has to be
    there and read-only. It then fails to start unless the folder has this file already.
    """
    named = settings.path_in(start, start.variables.get("OPENCODE_CONFIG_DIR", ""))
    others = [one for one in (named, start.home / ".opencode") if one and one.is_dir()]
    folders = list(filter(start.trusts, (usual, *others)))
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / ".gitignore").open("x") as file:
                file.write("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore")
    return folders


def _configs(start: Start, folder: Path) -> Iterator[bytes | str]:
    for one in (folder, settings.path_in(start, start.variables.get("OPENCODE_CONFIG_DIR", ""))):
        yield from settings.files_in(start, one, *_CONFIGS).values() if one else ()
    if file := settings.path_in(start, start.variables.get("OPENCODE_CONFIG", "")):
        yield from settings.files_in(start, file.parent, file.name).values()
    yield start.variables.get("OPENCODE_CONFIG_CONTENT", "")


def _providers(
    start: Start,
    configs: Sequence[Mapping[str, Any]],
    logged_in: Mapping[str, Any],
    catalogue: Mapping[str, Any],
) -> Grant:
    """Grant the providers that the user has logged in to, set up, or named in a model."""
    models = [*start.models, *(c.get(key) for c in configs for key in ("model", "small_model"))]
    names = {str(model).partition("/")[0] for model in models if model} or {"opencode"}
    names |= {name for config in configs for name in settings.table(config, "provider")}
    names |= {name for key, name in _KEYS.items() if key in start.variables}
    # Such a log-in is named by the URL from which OpenCode loads its settings at each start.
    urls = [url for url in logged_in if settings.table(logged_in, url).get("type") == "wellknown"]
    grant = Grant(hosts=settings.hosts_of(urls))
    for name in sorted(names | logged_in.keys()):
        given = [settings.table(config, "provider", name) for config in configs]
        entries = [*given, settings.table(catalogue, name)]
        grant += _provider(start, name, entries, has_log_in=name in logged_in)
    return grant


def _provider(
    start: Start, name: str, entries: Sequence[Mapping[str, Any]], *, has_log_in: bool
) -> Grant:
    options = {k: v for entry in entries for k, v in settings.table(entry, "options").items()}
    prefix = name.upper().replace("-", "_")
    keys = [f"{prefix}_BASE_URL", *_VARIABLE.findall(json.dumps(options))]
    if not has_log_in:  # Else Copilot's would be the user's GITHUB_TOKEN.
        keys += [f"{prefix}_API_KEY", *(key for key, owner in _KEYS.items() if owner == name)]
        keys += [key for e in entries if isinstance(e.get("env"), list) for key in e["env"]]
    variables = {key: value for key, value in start.variables.items() if key in keys}
    urls = [options.get("baseURL"), options.get("endpoint"), *(e.get("api") for e in entries)]
    filled = (_VARIABLE.sub(lambda key: variables.get(key[1], ""), str(url)) for url in urls)
    hosts = [*_HOSTS.get(name, ()), *settings.hosts_of(filled), *settings.base_urls(variables)]
    grant = Grant(variables=variables, hosts=hosts)
    if name == "amazon-bedrock":
        return Grant(hosts=hosts) + clouds.aws(start, options.get("region"))
    if name.startswith("google-vertex"):
        regions = start.with_prefix("GOOGLE_CLOUD_LOCATION", "GOOGLE_VERTEX_LOC", "VERTEX_LOCATION")
        return grant + clouds.vertex(start, [options.get("location"), *regions.values()])
    resource = options.get("resourceName") or start.variables.get("AZURE_RESOURCE_NAME")
    if name == "azure" and resource:
        return grant + Grant(hosts=[f"{resource}.openai.azure.com"])
    return grant
