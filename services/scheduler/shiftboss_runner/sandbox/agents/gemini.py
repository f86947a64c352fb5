"""What Gemini CLI needs in a sandbox."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftboss_runner.sandbox.agents import clouds, settings
from shiftboss_runner.sandbox.agents.histories import FileHistory
from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant

_SETTINGS = "settings.json"
_FILES = (
    *(_SETTINGS, ".env", "keybindings.json", "trustedFolders.json", "installation_id", "*.md"),
    *("google_accounts.json", "gemini-credentials.json", "state.json"),
)
_FOLDERS = ("skills", "commands", "agents", "extensions", "policies", "hooks", "tmp/bin")
_HOSTS = tuple(f"{api}.googleapis.com" for api in ("generativelanguage", "cloudcode-pa", "oauth2"))
# Its telemetry, and the look-up of the user's address, on a host that also takes uploads to Drive.
_IGNORED_HOSTS = ("play.googleapis.com", "www.googleapis.com")
_NO_UPDATES = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}
_PREFIXES = (
    *("GEMINI_", "GOOGLE_API_KEY", "GOOGLE_GENAI_", "GOOGLE_GEMINI_", "GOOGLE_CLOUD_PROJECT"),
    "CODE_ASSIST_",
)
_VERTEX_PREFIXES = ("GOOGLE_CLOUD_LOCATION", "GOOGLE_VERTEX_", clouds.KEY_FILE)
_HOME_ENV = "home.env"
_OWNER = ".project_root"
_LOG_IN = LogIn(
    *("oauth_creds.json", "", "access_token", "refresh_token", "expiry_date"),
    url="https://oauth2.googleapis.com/token",
    parameters={},
    # Google honours a refresh token only for the client that got it, so no other can be named.
    agents_parameters=("client_id", "client_secret"),
    relayed="POST /token(info)?",  # Vertex AI's log-ins, and its check at each start.
)

HISTORY = FileHistory(
    wanted=("{place}/chats/session-*-{short_id}.json*", "{place}/{id}/plans/*.md"),
    accepted=r"<place>/(chats/session-[\w-]+\.jsonl?|[0-9a-f-]{36}/plans/[\w-]+\.md)",
)


def needs(start: Start) -> Needs:
    home = start.place("GEMINI_CLI_HOME", "")
    folder = home / ".gemini"
    copies = settings.files_in(start, folder, *_FILES)
    if own := settings.parse_json(copies.get(_SETTINGS)):
        general = settings.table(own, "general") | _NO_UPDATES
        copies[_SETTINGS] = json.dumps(own | {"general": general}).encode()
    directory = os.fsencode(start.directory.resolve())
    history = f"tmp/{_project_name(start, folder, directory)}"
    copies[f"{history}/{_OWNER}"] = directory
    variables = start.with_prefix(*_PREFIXES)
    # Gemini falls back on this file, which may also hold other programs' secrets.
    fallback = settings.files_in(start, home, ".env").get(".env", b"")
    also_at = {}
    if lines := settings.env_lines(fallback, lambda n: n.startswith(_PREFIXES + _VERTEX_PREFIXES)):
        copies[_HOME_ENV], also_at[home / ".env"] = lines, _HOME_ENV
    from_file = settings.parse_env(copies.get(".env", lines))
    skills = home / settings.SHARED_SKILLS
    grant = (
        # Its own sandbox needs a container engine, which is out of reach.
        Grant(variables=variables | {"GEMINI_SANDBOX": "false"}, ignored_hosts=_IGNORED_HOSTS)
        + _vendor(start, {**from_file, **start.variables}, own)
        + settings.shown(start, *(folder / name for name in _FOLDERS), skills)
        + settings.named_by(start, "GEMINI_SYSTEM_MD", "GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        + settings.programs_in(start, folder, own)
    )
    return Needs(folder, copies, [_LOG_IN.file], [_LOG_IN], grant, history, also_at)


def _vendor(start: Start, variables: Mapping[str, str], own: Mapping[str, Any]) -> Grant:
    names = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT")
    grant = Grant(hosts=[*_HOSTS, *settings.hosts_of(map(variables.get, names))])
    chosen = settings.table(own, "security", "auth").get("selectedType")
    if chosen == "vertex-ai" or variables.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        grant += clouds.vertex(start, [variables.get("GOOGLE_CLOUD_LOCATION")])
        grant += settings.shown(start, settings.path_in(start, variables.get(clouds.KEY_FILE, "")))
    return grant


def _project_name(start: Start, folder: Path, directory: bytes) -> str:
    """Return the name of the folder for a directory's conversations, and claim one if need be.

    Gemini finds that folder by the file in it that names the directory.
    """
    for owner in (folder / "tmp").glob(f"*/{_OWNER}"):
        with contextlib.suppress(OSError):
            if owner.read_bytes().strip() == directory:
                return owner.parent.name
    (folder / "tmp").mkdir(mode=0o700, parents=True, exist_ok=True)
    base = re.sub("[^a-z0-9]+", "-", start.directory.name.lower()).strip("-") or "project"
    numbers, name = itertools.count(1), base
    while True:
        with contextlib.suppress(FileExistsError):
            (folder / "tmp" / name).mkdir()
            (folder / "tmp" / name / _OWNER).write_bytes(directory)
            return name
        name = f"{base}-{next(numbers)}"
