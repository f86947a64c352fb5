"""What Qwen Code needs in a sandbox."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shiftboss_runner.sandbox.agents import settings
from shiftboss_runner.sandbox.agents.histories import FileHistory
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant

_SETTINGS = "settings.json"
_FILES = (_SETTINGS, ".env", "trustedFolders.json", "installation_id", "*.md")
_FOLDERS = ("skills", "commands", "agents", "hooks")
# Where it connects for each kind of provider, unless it is given a base URL.
_HOSTS = {
    "openai": ("dashscope.aliyuncs.com", "api.openai.com"),
    "anthropic": ("api.anthropic.com",),
    "gemini": ("generativelanguage.googleapis.com",),
}
_HOME_ENV = "home.env"

HISTORY = FileHistory(
    wanted=("{place}/chats/{id}.jsonl",), accepted=r"<place>/chats/[0-9a-f-]{36}\.jsonl"
)


def needs(start: Start) -> Needs:
    folder = start.place("QWEN_HOME", ".qwen")
    copies = settings.files_in(start, folder, *_FILES)
    own = settings.parse_json(copies.get(_SETTINGS))
    # After each turn it would call the model for memories, which do not outlast the run, and for a
    # suggested reply, which nobody sees. It reports the tokens of neither.
    off = dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream"), False)
    if own or _SETTINGS not in copies:
        memory = settings.table(own, "memory") | off
        ui = settings.table(own, "ui") | {"enableFollowupSuggestions": False}
        copies[_SETTINGS] = json.dumps(own | {"memory": memory, "ui": ui}).encode()
    auth, models = settings.table(own, "security", "auth"), list(_models(own))
    kinds = {str(auth.get("selectedType") or "openai"), *settings.table(own, "modelProviders")}
    prefixes = ("QWEN_", *(f"{kind.upper()}_" for kind in kinds & _HOSTS.keys()))

    def is_its_own(name: str) -> bool:
        return name.startswith(prefixes) or any(name == model.get("envKey") for model in models)

    # Qwen Code falls back on this file, which may also hold other programs' secrets.
    fallback = settings.files_in(start, start.home, ".env").get(".env", b"")
    also_at = {}
    if lines := settings.env_lines(fallback, is_its_own):
        copies[_HOME_ENV], also_at[start.home / ".env"] = lines, _HOME_ENV
    variables = {name: value for name, value in start.variables.items() if is_its_own(name)}
    from_files = settings.table(own, "env") | settings.parse_env(lines + copies.get(".env", b""))
    hosts = settings.hosts_of([auth.get("baseUrl"), *(model.get("baseUrl") for model in models)])
    hosts += settings.base_urls(from_files | variables)
    variables |= dict.fromkeys(("QWEN_HOME", "QWEN_RUNTIME_DIR"), str(folder))
    # Its own sandbox needs a container engine, which is out of reach.
    variables |= dict.fromkeys(("QWEN_SANDBOX", "QWEN_USAGE_STATISTICS_ENABLED"), "false")
    skills = start.home / settings.SHARED_SKILLS
    grant = (
        Grant(variables=variables, hosts=hosts or [h for k in kinds for h in _HOSTS.get(k, ())])
        + settings.shown(start, *(folder / name for name in _FOLDERS), skills)
        + settings.programs_in(start, folder, own)
    )
    history = f"projects/{re.sub('[^a-zA-Z0-9]', '-', str(start.directory))}"
    return Needs(folder, copies, [], [], grant, history, also_at)


def _models(own: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for listed in settings.table(own, "modelProviders").values():
        yield from map(settings.table, listed if isinstance(listed, list) else ())
