"""Asks the user's GitHub CLI for its token."""

import re
import shutil
from collections.abc import Mapping

from shiftboss_common.git.run import execute

TOKEN = re.compile(r"[!-~]{1,1000}")
_TIMEOUT_SECONDS = 15
_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


async def token_for(host: str, environment: Mapping[str, str]) -> str:
    """Return the token with which `gh` is logged in to a host, or ""."""
    if not (program := shutil.which("gh", path=environment.get("PATH"))):
        return ""
    env = {**environment, "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
    if host not in ("github.com", environment.get("GH_HOST", "").lower()):
        # `gh` answers with these for any host at all, and the token would then be sent there.
        env = {name: value for name, value in env.items() if name not in _TOKEN_VARIABLES}
    command = [program, "auth", "token", f"--hostname={host}"]
    try:
        done = await execute(command, env, "/", input=None, timeout=_TIMEOUT_SECONDS)
    except (TimeoutError, OSError):
        return ""
    return done.text if not done.code and TOKEN.fullmatch(done.text) else ""
