"""Records the public API's responses for a home, and compares a later version's with them."""

from tests.support.instance import Instance

FOLDER = "/srv/ada"  # Where each release's home was made.
HOME = f"{FOLDER}/shiftboss"
# These fields depend on the time and the machine, and not on what is stored.
_PASSING = (
    "waitCode",
    "waitReason",
    "stateMessage",
    "connected",
    "awayTime",
    "origins",
    "revision",
)
_LISTS = (
    *("workspaces", "projects", "machines", "accounts", "agentSettings", "dailyUsage", "reviews"),
    *("desktops", "tokens", "passkeys", "importSettings", "conversations"),
    *("tasks?showArchived=true&showOrchestrators=true", "cards?showArchived=true"),
    *("search?query=heron", "workspaces/default/rules", "workspaces/night/orchestrator"),
)


def record(boss: Instance):
    """Return each path with its answer."""
    answers = {}
    with boss.http() as http:

        def ask(path):
            answers[path] = _lasting(http.get(f"/v1/{path}").raise_for_status().json())

        for path in _LISTS:
            ask(path)
        for task in answers["tasks?showArchived=true&showOrchestrators=true"]["tasks"]:
            for part in ("", "/pauses", "/messages"):
                ask(f"tasks/{task['id']}{part}")
        for card in answers["cards?showArchived=true"]["cards"]:
            for part in ("", "/moves", "/blockerSets"):
                ask(f"cards/{card['task']}{part}")
        for conversation in answers["conversations"]["conversations"]:
            ask(f"conversations/{conversation['id']}/items")
        for desktop in answers["desktops"]["desktops"]:
            ask(f"desktops/{desktop['id']}")
    return answers


def without_additions(answer, recorded):
    """Return a response without the fields that the recorded response lacks."""
    if isinstance(answer, dict) and isinstance(recorded, dict):
        return {k: without_additions(v, recorded[k]) for k, v in answer.items() if k in recorded}
    if isinstance(answer, list) and isinstance(recorded, list) and len(answer) == len(recorded):
        return list(map(without_additions, answer, recorded))
    return answer


def _lasting(answer):
    if isinstance(answer, dict):
        return {key: _lasting(value) for key, value in answer.items() if key not in _PASSING}
    return list(map(_lasting, answer)) if isinstance(answer, list) else answer
