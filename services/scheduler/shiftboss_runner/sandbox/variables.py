"""Chooses which of the runner's environment variables a sandbox gets.

A secret cannot be told by its name alone, so a variable passes only if it is known or its value
cannot be one.
"""

import re
from collections.abc import Collection, Mapping

_SECRET_NAME = re.compile(
    r"KEY(?!RING|BOARD)|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR)|COOKIE|(^|_)(PW|PAT|PIN|DSN)(_|$)|._PWD$",
    re.IGNORECASE,
)
_KNOWN_NAME = re.compile(
    r"(SHIFTBOSS|LC|CARGO|PIP|UV|POETRY|CONDA|NPM_CONFIG|NODE|COREPACK|YARN|PNPM|CMAKE|RUSTUP)_.*"
    r"|GIT_(AUTHOR|COMMITTER)_.*|PYTHON[A-Z]*|RUST(C|C_WRAPPER|_LOG|_BACKTRACE)|CGO_.*"
    r"|GO(PROXY|PRIVATE|NOSUMDB|SUMDB|TOOLCHAIN|OS|ARCH|WORK|PATH|ROOT)"
    r"|(C|CPP|CXX|LD|GO|RUST|MAKE)FLAGS|NIX_(CFLAGS|LDFLAGS|CC|BINTOOLS).*|.*(_ENV|_VERSION|PATH)"
    r"|DJANGO_SETTINGS_MODULE|PYTEST_ADDOPTS|PYTHON_KEYRING_BACKEND"
    r"|HOME|PWD|USER|LOGNAME|LANG|LANGUAGE|TZ|TERM|COLORTERM|CC|CXX|EMAIL|VIRTUAL_ENV",
    re.IGNORECASE,
)
_LOG_IN = re.compile(r"(?<=://)[^/\s]*@")
# Too short to be a secret, or a list of paths.
_PLAIN_VALUE = re.compile(r".{0,7}|(/[\w.@~+ -]+){2,}/?(:/[\w./@~+ -]*)*")
# These lead to places that a sandbox does not have.
_ELSEWHERE = re.compile(
    r"TMPDIR|TMP|TEMP|XDG_(RUNTIME_DIR|[A-Z]+_HOME)|SSH_.*|DBUS_.*|DISPLAY|WAYLAND_DISPLAY"
    r"|DOCKER_HOST|SHIFTBOSS_HOME|CARGO_HOME|GO(MOD)?CACHE|.*_CACHE(_DIR|_FOLDER)?|.*_PROXY"
    r"|NPM_CONFIG_(USERCONFIG|STORE_DIR)|GRADLE_USER_HOME",
    re.IGNORECASE,
)


def kept(variables: Mapping[str, str], given: Collection[str]) -> dict[str, str]:
    """Return the variables that pass. Those that the user has `given` to the task all do."""
    passing = {n: without_log_ins(value) for n, value in variables.items() if _passes(n, value)}
    return passing | {name: value for name, value in variables.items() if name in given}


def withheld(variables: Mapping[str, str], passed: Collection[str]) -> set[str]:
    """Return the names of the variables that were left out because they may be secret."""
    return {name for name in variables if name not in passed and not _ELSEWHERE.fullmatch(name)}


def without_log_ins(text: str) -> str:
    """Take the user's name and password out of each URL in a text."""
    return _LOG_IN.sub("", text)


def _passes(name: str, value: str) -> bool:
    if _ELSEWHERE.fullmatch(name) or _SECRET_NAME.search(name):
        return False
    return bool(_KNOWN_NAME.fullmatch(name) or _PLAIN_VALUE.fullmatch(value))
