"""Keeps each account's agent to its own log-in, whatever the runner's environment holds."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from shiftboss_common.contracts import agent_accounts
from shiftboss_common.contracts.agent_accounts import AddedAccount
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.host.profiles import Profile

# These choose who pays, or where the log-in is sent. Inherited, they describe the usual log-in.
_OF_THE_USUAL_LOG_IN = {
    "claude": r"ANTHROPIC_.*|CLAUDE_(SECURESTORAGE_|CODE_USE_|.*(AUTH|API_KEY|_TOKEN$)).*",
    "codex": r"OPENAI_.*|MODEL_PROVIDER|DEFAULT_AUTH_REQUEST|CODEX_(?!PATH$|CA_CERTIFICATE$).*",
    "gemini": r"GOOGLE_.*|CODE_ASSIST_.*|GEMINI_(API_KEY|DEFAULT_AUTH|CLI_CUSTOM|CLI_USE).*",
    # OpenCode uses each provider whose key it finds.
    "opencode": r".*_(API_KEY|TOKEN|BASE_URL)|(AWS|AZURE|GOOGLE)_.*|OPENCODE_(AUTH|CONFIG|DB).*",
}
_GEMINI_PAYERS = (
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GENAI_USE_VERTEXAI"),
    "GOOGLE_GEMINI_BASE_URL",
)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *["']?([^"'\s]*).*""", re.MULTILINE)


def inheritable(profile: Profile, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that would give an agent another account's log-in."""
    like = profile.expected_like
    places = agent_accounts.place_variables(like)
    # Shiftboss may have been started from a terminal of one of the accounts.
    others = {name for name in places if agent_accounts.owner_of(inherited.get(name, ""))}
    if profile.added:
        others |= {name for name in inherited if re.fullmatch(_OF_THE_USUAL_LOG_IN[like], name)}
        others -= {*profile.api_keys} if profile.pass_api_key else set()
    elif profile.name != like and any(name in profile.env for name in places):
        others |= {*agent_accounts.LOG_IN_VARIABLES[like]}
    return {name: value for name, value in inherited.items() if name not in others}


def with_own_folder(account: AddedAccount, variables: Mapping[str, str]) -> dict[str, str]:
    defaults = _for_gemini(account.folder) if account.agent == "gemini" else {}
    return {**defaults, **variables, **account.places}


def check_reports_cost(profile: Profile) -> None:
    if not profile.reports_cost:
        raise FailedPrecondition(
            f"{profile.name} reports no cost, so --max-cost cannot hold it; use --timeout with"
            " --max-cost none, or another agent."
        )


def _for_gemini(folder: Path) -> dict[str, str]:
    """Set the variables that Gemini would otherwise take from the usual log-in's `.env`.

    It looks for that file in each folder above its directory, and so comes to the user's home.
    """
    own = {}
    with contextlib.suppress(OSError):
        own = dict(_ASSIGNMENT.findall((folder / ".gemini/.env").read_text(errors="replace")))
    # The system's keychain has one entry for all of Gemini's folders.
    return {name: own.get(name, "") for name in _GEMINI_PAYERS} | {
        "GEMINI_FORCE_FILE_STORAGE": "true"
    }
