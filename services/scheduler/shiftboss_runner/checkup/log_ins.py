"""Finds out whether an agent is logged in, and how it is billed. Each agent needs its own method.

Only recognised values from an agent's output are passed on, since some agents print part of a key.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.text.plain import listing
from shiftboss_runner.checkup.handshake import Handshake
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.host.profiles import Profile


@dataclass(frozen=True)
class LogIn:
    works: bool | None  # None if unknown.
    detail: str


_LOGGED_OUT = LogIn(False, "not logged in")
_LOG_IN_PAYS = LogIn(True, "a log-in pays")
_LOGGED_IN = LogIn(True, "logged in; cannot tell what pays")
_UNREAD = LogIn(None, "cannot tell: its status command gave no answer that Shiftboss knows")
_WORD = re.compile(r"[\w/. -]{1,40}")


async def log_in_of(
    profile: Profile, command: Sequence[str], probe: Probe, handshake: Handshake
) -> LogIn:
    keys = [key for key in profile.api_keys if probe.environment.get(key)]
    if handshake.wants_log_in:
        # A run would call `authenticate` here. That stores the key, so a check must not call it.
        return _key_pays(keys[0]) if keys and profile.api_key_method else _LOGGED_OUT
    # Go by the name that the agent reports, since another program might treat the arguments as a
    # prompt.
    if (known := profile.identified_as(handshake.name)).identified:
        check = _CHECKS.get(known.like)
        # The others open no conversation without credentials.
        return await check(command, probe) if check else _LOGGED_IN
    given = f"; it is given {listing(keys)}" if keys else ""
    return LogIn(None, f"cannot tell, though it opened a conversation{given}")


def _key_pays(source: object = "") -> LogIn:
    named = isinstance(source, str) and _WORD.fullmatch(source)
    return LogIn(True, f"an API key pays ({source})" if named else "an API key pays")


async def _claude(command: Sequence[str], probe: Probe) -> LogIn:
    """Ask `auth status`, since Claude opens a conversation even when it is logged out."""
    printed = await probe.output(*command, "--cli", "auth", "status", "--json")
    try:
        status, _ = json.JSONDecoder().raw_decode(printed, printed.index("{"))
    except (ValueError, RecursionError):
        return _UNREAD
    match status:
        case {"loggedIn": False}:
            return _LOGGED_OUT
        case {"authMethod": "third_party"}:
            return LogIn(None, "a cloud account pays; cannot tell whether it is logged in")
        case {"loggedIn": True} if probe.environment.get("ANTHROPIC_AUTH_TOKEN"):
            return _key_pays("ANTHROPIC_AUTH_TOKEN")  # Claude reports this as a subscription token.
        case {"apiKeySource": str(source)}:
            return _key_pays(source)
        case {"authMethod": "claude.ai" | "oauth_token"}:
            return _LOG_IN_PAYS
        case {"loggedIn": True}:
            return _LOGGED_IN
    return _UNREAD


async def _codex(command: Sequence[str], probe: Probe) -> LogIn:
    printed = await probe.output(*command, "cli", "login", "status")
    if "Not logged in" in printed:
        return LogIn(None, "cannot tell: it needs no OpenAI log-in, as with a provider of your own")
    if "API key" in printed:
        return _key_pays("stored by Codex")
    return _LOG_IN_PAYS if "ChatGPT" in printed else _UNREAD


async def _gemini(command: Sequence[str], probe: Probe) -> LogIn:
    """Read Gemini's settings. It has no status command, but needs credentials to start."""
    folder = probe.environment.get("GEMINI_CLI_HOME") or probe.environment.get("HOME", "")
    try:
        settings = Path(folder, ".gemini", "settings.json").read_text("utf-8", "replace")
    except OSError:
        settings = ""
    # Gemini allows comments in this file, so the `json` module cannot parse it.
    chosen = re.search(r'^(?!\s*//).*"selectedType"\s*:\s*"([\w-]+)"', settings, re.MULTILINE)
    usual = "gateway" if probe.environment.get("GOOGLE_GEMINI_BASE_URL") else "gemini-api-key"
    match chosen[1] if chosen else usual:
        case "oauth-personal":
            return _LOG_IN_PAYS
        case "gemini-api-key":
            given = probe.environment.get("GEMINI_API_KEY")
            return _key_pays("GEMINI_API_KEY" if given else "stored by Gemini CLI")
    return LogIn(None, "a cloud account or a gateway pays; cannot tell whether it is logged in")


async def _opencode(command: Sequence[str], probe: Probe) -> LogIn:
    """List OpenCode's credentials. Each provider has its own, and the model selects one."""
    if command[-1] != "acp":
        return LogIn(None, "cannot tell, though it opened a conversation")
    printed = await probe.output(*command[:-1], "auth", "list")
    found = re.findall(r"^\S +([\w .()-]{1,60}) (api|oauth|[A-Z][A-Z_]+)$", printed, re.MULTILINE)
    payers: dict[str, list[str]] = {}
    for provider, kind in found:
        payers.setdefault("a log-in" if kind == "oauth" else "an API key", []).append(provider)
    if payers:
        told = (f"{payer} pays for {listing(sorted(set(paid)))}" for payer, paid in payers.items())
        return LogIn(True, "; ".join(told))
    if "0 credentials" not in printed:
        return _UNREAD
    return LogIn(None, "cannot tell: it has no log-in, but may use a free model or opencode.json")


_CHECKS: dict[str, Callable[[Sequence[str], Probe], Awaitable[LogIn]]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
}
