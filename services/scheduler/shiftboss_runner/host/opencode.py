"""Sets OpenCode's permission rules through its environment, since it has no modes for them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.host import mcp_servers
from shiftboss_runner.host.profiles import Level

NAME = "opencode"

# OpenCode never forwards the permission requests of a subagent ("task"), which would then hang.
_FULL = {"external_directory": "allow", "doom_loop": "allow"}
_ASKING = {
    **dict.fromkeys(("edit", "bash", "webfetch", "websearch"), "ask"),
    "shiftboss-*": "ask",  # The tools of our own MCP servers.
    f"{mcp_servers.PREFIX}*": "ask",
    "task": "deny",
}
_PLANNING = {**_ASKING, "edit": "deny", "bash": "deny"}


def variables(
    given: Mapping[str, str], level: Level, *, planning: bool, runs_unasked: bool = False
) -> dict[str, str]:
    """Return variables that override OpenCode's config files, merged over their given values."""
    rules = _PLANNING if planning else _FULL if level == "full" else _ASKING
    if runs_unasked:  # Such as the sandbox's own /tmp.
        rules = {**rules, "external_directory": "allow"}
    config = {
        # A rule for one OpenCode agent overrides the general rules, which subagents follow.
        "agent": {"plan" if planning else "build": {"permission": rules}},
        "experimental": {"continue_loop_on_deny": True},  # Else a denial ends its turn, as if done.
    }
    ours = {"OPENCODE_PERMISSION": rules, "OPENCODE_CONFIG_CONTENT": config}
    return {name: json.dumps(_over(_parsed(name, given), value)) for name, value in ours.items()}


def with_readable(given: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return the variable that lets OpenCode read a folder outside its directory without asking."""
    name = "OPENCODE_PERMISSION"
    # The wildcard makes this a further rule. The plain key would replace the user's own.
    rules = {"external_directory*": {f"{folder}/*": "allow"}}
    return {name: json.dumps(_over(_parsed(name, given), rules))}


def _parsed(name: str, given: Mapping[str, str]) -> object:
    try:
        return json.loads(given.get(name) or "{}")
    except (ValueError, RecursionError):
        raise FailedPrecondition(
            f"{name} is not plain JSON, so the task's access cannot be added to it; correct it."
        ) from None


def _over(theirs: Any, ours: Any) -> Any:
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return ours
    # Ours go last, since the last rule that matches decides.
    kept = {key: value for key, value in theirs.items() if key not in ours}
    return kept | {key: _over(theirs.get(key), value) for key, value in ours.items()}
