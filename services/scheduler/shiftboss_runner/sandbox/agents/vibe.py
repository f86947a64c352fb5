"""What Mistral Vibe needs in a sandbox."""

import hashlib
import os
import tomllib

from shiftboss_runner.sandbox.agents import settings
from shiftboss_runner.sandbox.agents.histories import FileHistory
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant

_CONFIGS = ("config.toml", "hooks.toml")
_FILES = (*_CONFIGS, ".env", "trusted_folders.toml", "*.md")
_FOLDERS = ("skills", "prompts", "agents", "tools", "plugins")
_IGNORED_HOSTS = ("chat.mistral.ai", "console.mistral.ai", "experiments.mistral.services")
# Connectors are those of the user's account, such as their mail.
_OFF = ("TELEMETRY", "UPDATE_CHECKS", "AUTO_UPDATE", "CONNECTORS")
_CONVERSATION = ("CURRENT", "meta.json", "*/**/*.json*")

# Vibe loads a conversation only with the copies of the plugins that it began with.
HISTORY = FileHistory(
    wanted=[f"{{place}}/unified/{{id}}/{files}" for files in _CONVERSATION],
    accepted=r"<place>/(plugins/(blobs|manifests)/[0-9a-f]{2}/[0-9a-f]{64}|unified/[0-9a-f-]{36}/"
    r"(CURRENT|meta\.json|(journal|chunks|generations/\d+)/[\w-]+\.jsonl?))",
    shared=("{place}/plugins/blobs/*/*", "{place}/plugins/manifests/*/*"),
)


def needs(start: Start) -> Needs:
    folder = start.place("VIBE_HOME", ".vibe")
    copies = settings.files_in(start, folder, *_FILES)
    try:
        config, hooks = (tomllib.loads(copies.get(name, b"").decode()) for name in _CONFIGS)
    except ValueError:  # Vibe reports this itself.
        config, hooks = {}, {}
    if ".env" in copies:  # A proxy there would replace the sandbox's.
        copies[".env"] = settings.env_lines(copies[".env"], lambda n: n[-6:].upper() != "_PROXY")
    listed = config.get("providers")
    providers = [settings.table(one) for one in listed] if isinstance(listed, list) else []
    keys = ["MISTRAL_API_KEY", *(provider.get("api_key_env_var") for provider in providers)]
    variables = start.with_prefix("VIBE_") | {n: v for n, v in start.variables.items() if n in keys}
    variables |= {f"VIBE_ENABLE_{feature}": "false" for feature in _OFF}
    # Each directory's conversations are kept apart from the others and from the user's own, since
    # Vibe runs the plugins that come with them, and a task could have written those.
    history = f"sandboxed/{hashlib.sha256(os.fsencode(start.directory)).hexdigest()[:16]}"
    variables |= {"VIBE_HOME": str(folder), "VIBE_SESSION_LOGGING__SAVE_DIR": str(folder / history)}
    hosts = ["api.mistral.ai", *settings.hosts_of(one.get("api_base") for one in providers)]
    skills = start.home / settings.SHARED_SKILLS
    grant = (
        Grant(variables=variables, hosts=hosts, ignored_hosts=_IGNORED_HOSTS)
        + settings.shown(start, *(folder / name for name in _FOLDERS), skills)
        + settings.programs_in(start, folder, config, hooks)
    )
    return Needs(folder, copies, [], [], grant, history)
