"""Valid values for the target. Without them, few requests would pass the first validation."""

import base64
import json
import re

from tests.fuzz.idle_runner import AGENTS
from tests.fuzz.misfits import mutated

# For each kind of value, the last words of the fields that hold one.
_FIELDS = {
    "tasks": "task ids after cards",
    "workspaces": "workspace",
    "projects": "project",
    "conversations": "conversation_id id_prefix",
    "machines": "machine readings",
    "passkeys": "delete_passkey",
    "rules": "rule",
    "agents": "agent fallback_agents accounts",
    "directories": "directory path",
    "origins": "origin",
    "proofs": "assertion credential",
    "commits": "commit",
    "numbers": "approval_id attachment_id messages comments request_id",
}
_KINDS = {name: kind for kind, names in _FIELDS.items() for name in names.split()}
_TASKS_FOR = {
    "ApproveTask": "asking",
    "DenyTask": "asking",
    "DeleteTask": "deletable",
    "GetTaskDeletion": "deleted",
}
_LISTS = ("workspaces", "projects", "conversations", "desktops", "tokens", "passkeys", "schedules")
_WORDS = ("needle", "main", "gpu", "web", "make test", "1", "localhost:7422")


class Known:
    def __init__(self, target):
        self._target = target
        self._page_tokens = {}
        self._values = {
            "machines": ["laptop"],
            "agents": ["shell", *AGENTS],
            "directories": [str(target.boss.work), str(target.boss.work / "shop")],
            "origins": [target.boss.endpoints["http"]],
            "numbers": ["1", "1", "2", "3"],
            "rules": ["1"],
            "commits": ["", "c" * 40],
            "items": ["prompt"],
        }

    def refresh(self):
        target = self._target
        target.restock()
        for name in _LISTS:
            self._values[name] = [each["id"] for each in target.get(f"/v1/{name}")[name]] or ["1"]
        tasks = target.get("/v1/tasks", newestFirst=True, showArchived=True)["tasks"]
        # The newest in each state, and the first three, which really ran.
        newest = {(t["state"], t["agent"], "archiveTime" in t): t["id"] for t in reversed(tasks)}
        self._values["tasks"] = ["1", "2", "3", *newest.values()]
        self._values["asking"] = [t["id"] for t in tasks if "pendingApproval" in t] or ["1"]
        # Deleting the first three would leave other requests no task that really ran.
        self._values["deletable"] = [id for id in newest.values() if int(id) > 3] or ["4"]
        ids = {int(t["id"]) for t in tasks}
        self._values["deleted"] = [str(id) for id in range(min(ids), max(ids) + 2) if id not in ids]

    def note_page_token(self, rpc, token):
        if token:
            self._page_tokens[rpc] = token

    def text(self, rpc, name, random):
        """Return a likely value for a field, by its name or by that of its collection."""
        if name == "page_token":
            return _forged(self._page_tokens.get(rpc, ""), random)
        kind = _KINDS.get(name) or _KINDS.get(name.rpartition("_")[2], name)
        if name == "update_mask":
            return random.choice(("", "*"))
        if kind == "proofs":
            return self._proof(random)
        if kind == "tasks":
            kind = _TASKS_FOR.get(rpc, kind)
        return random.choice(self._values.get(kind, _WORDS))

    def _proof(self, random):
        """Return a passkey's assertion for a real challenge, valid only for adding one rule."""
        challenge = self._target.post("/v1/workspaces/default/ruleChallenges", text="needle")
        proof = json.loads(self._target.passkey.sign(challenge["optionsJson"]))
        return json.dumps(random.choice((proof, mutated(proof, random, [None]))))


def collections_in(template):
    """Return {"id": "tasks"} for "/v1/tasks/{id}:cancel"."""
    return {variable: name for name, variable in re.findall(r"(\w+)/\{(.*?)\}", template)}


def _forged(token, random):
    """Return a page token for the same list but another position, which passes the first check."""
    try:
        digest, *position = json.loads(base64.urlsafe_b64decode(token + "==="))
    except ValueError:
        return token
    content = json.dumps([digest, *mutated(position, random)]).encode()
    return random.choice((token, base64.urlsafe_b64encode(content).decode().rstrip("=")))
