"""What GitHub Copilot CLI needs in a sandbox.

It does not get the token of `copilot login`, nor GH_TOKEN. Those can also open the user's
repositories, and the task's commands could read them.
"""

from shiftboss_runner.sandbox.agents import settings
from shiftboss_runner.sandbox.agents.histories import FileHistory
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant

_SETTINGS = ("settings.json", "mcp-config.json", "lsp-config.json")
_FOLDERS = ("skills", "agents", "hooks", "instructions")
_PLANS = ("", "individual.", "business.", "enterprise.")
_HOSTS = ("api.github.com", *(f"api.{plan}githubcopilot.com" for plan in _PLANS))
_TELEMETRY = tuple(f"telemetry.{plan}githubcopilot.com" for plan in _PLANS)

HISTORY = FileHistory(
    wanted=("session-state/{id}/events.jsonl", "session-state/{id}/workspace.yaml"),
    accepted=r"session-state/[0-9a-f-]{36}/(events\.jsonl|workspace\.yaml)",
)


def needs(start: Start) -> Needs:
    folder = start.place("COPILOT_HOME", ".copilot")
    copies = settings.files_in(start, folder, *_SETTINGS, "*.md")
    variables = start.with_prefix("COPILOT_") | {"COPILOT_HOME": str(folder)}
    # It unpacks its own code here. In ~/.cache, the project's other tasks could change that.
    caches = ("COPILOT_CACHE_HOME", "COPILOT_PKG_CACHE_HOME")
    variables |= dict.fromkeys(caches, str(folder / "cache"))
    hosts = settings.base_urls(variables)
    if variables.get("COPILOT_GITHUB_TOKEN"):
        hosts += _HOSTS
    elif hosts:  # With a provider of the user's own, this keeps it from asking for GitHub.
        variables["COPILOT_OFFLINE"] = "true"
    skills = start.home / settings.SHARED_SKILLS
    own = [settings.parse_json(copies.get(name)) for name in _SETTINGS]
    grant = (
        Grant(variables=variables, hosts=hosts, ignored_hosts=_TELEMETRY)
        + settings.shown(start, *(folder / name for name in _FOLDERS), skills)
        + settings.programs_in(start, folder, *own)
    )
    return Needs(folder, copies, [], [], grant)
