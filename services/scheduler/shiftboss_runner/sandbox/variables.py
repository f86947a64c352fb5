"""Chooses which of the runner's environment variables a sandbox gets.

A secret cannot be told by its name alone, so a variable passes only if it is known or its value
cannot be one.
"""

import re
from collections.abc import Collection, Mapping

_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR)|COOKIE|(^|_)(PW|PAT|PIN|DSN)(_|$)", re.IGNORECASE
)
_KNOWN_NAME = re.compile(
    r"(SHIFTBOSS|LC|GIT|CARGO|PIP|UV|POETRY|CONDA|NPM_CONFIG|NODE|COREPACK|YARN|PNPM|CMAKE)_.*"
    r"|(PYTHON|RUST|GO|CGO_).*|.*(FLAGS|_OPTS|_OPTIONS|_ENV|_VERSION)"
    r"|PATH|USER|LOGNAME|LANG|LANGUAGE|TZ|TERM|COLORTERM|CC|CXX|EMAIL",
    re.IGNORECASE,
)
_LOG_IN_URL = re.compile(r"://[^/\s]*@")
_PLAIN_VALUE = re.compile(r".{0,7}|/[\w./:@~ -]*")
# These lead to places that a sandbox does not have.
_ELSEWHERE = re.compile(
    r"TMPDIR|TMP|TEMP|XDG_(RUNTIME_DIR|CACHE_HOME)|SSH_.*|DBUS_.*|DISPLAY|WAYLAND_DISPLAY"
    r"|DOCKER_HOST|SHIFTBOSS_HOME|CARGO_HOME|GO(MOD)?CACHE|.*_CACHE(_DIR)?|.*_PROXY",
    re.IGNORECASE,
)


def kept(variables: Mapping[str, str], given: Collection[str]) -> dict[str, str]:
    """Return the variables that pass. Those that the user has `given` to the task all do."""
    return {n: value for n, value in variables.items() if n in given or _passes(n, value)}


def _passes(name: str, value: str) -> bool:
    if _ELSEWHERE.fullmatch(name) or _SECRET_NAME.search(name) or _LOG_IN_URL.search(value):
        return False
    return bool(_KNOWN_NAME.fullmatch(name) or _PLAIN_VALUE.fullmatch(value))
