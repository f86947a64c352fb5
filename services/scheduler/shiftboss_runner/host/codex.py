"""Turns on Codex's question tool through its adapter's environment."""

import json
from collections.abc import Mapping

NAME = "codex"

_VARIABLE = "CODEX_CONFIG"
# Without the feature, the tool works only while Codex plans.
_FEATURES = {"default_mode_request_user_input": True}
_QUIET = {"suppress_unstable_features_warning": True}


def variables(given: Mapping[str, str]) -> dict[str, str]:
    """Return the adapter's settings. What the variable says already comes first."""
    try:
        theirs = json.loads(given.get(_VARIABLE) or "{}")
        features = _FEATURES | theirs.get("features", {})
    except (ValueError, RecursionError, AttributeError, TypeError):  # The adapter reports this.
        return {}
    return {_VARIABLE: json.dumps(_QUIET | theirs | {"features": features})}
