"""Reading what each agent's status command prints. The samples are the real agents'."""

import json
import os
import shlex

import pytest

from shiftboss_runner.checkup.handshake import Handshake, perform_handshake
from shiftboss_runner.checkup.log_ins import log_in_of
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.host.profiles import Profile

CLAUDE, CODEX = "@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"
OPENCODE_LIST = "┌  Credentials\n│\n●  Anthropic \x1b[90mapi\n│\n●  OpenAI \x1b[90moauth\n"


def status(method, **more):
    return json.dumps({"loggedIn": method != "none", "authMethod": method, **more})


def probe(folder, **variables):
    return Probe(str(folder), {"PATH": os.defpath, "HOME": str(folder), **variables}, 60)


@pytest.mark.parametrize(
    ("name", "printed", "works", "detail"),
    [
        (CLAUDE, status("none"), False, "not logged in"),
        (CLAUDE, f"A warning\n{status('claude.ai')}", True, "a log-in pays"),
        (CLAUDE, status("api_key", apiKeySource="A_KEY"), True, "an API key pays (A_KEY)"),
        (CLAUDE, status("third_party"), None, "a cloud account pays"),
        (CLAUDE, "{unknown option", None, "cannot tell"),
        (CODEX, "Logged in using ChatGPT", True, "a log-in pays"),
        (CODEX, "API key configured - dummy-ke***56789", True, "an API key pays (stored by Codex)"),
        (CODEX, "Not logged in", None, "cannot tell"),
        (
            "OpenCode",
            OPENCODE_LIST,
            True,
            "an API key pays for Anthropic; a log-in pays for OpenAI",
        ),
        ("OpenCode", "└  0 credentials", None, "cannot tell: it has no log-in"),
        ("another", "Logged in using ChatGPT", None, "cannot tell"),
    ],
)
async def test_a_status_is_read_or_said_to_be_unknown(tmp_path, name, printed, works, detail):
    command = ["sh", "-c", f"printf %s {shlex.quote(printed)}", "acp"]

    found = await log_in_of(Profile("a", command), command, probe(tmp_path), Handshake(name))

    assert found.works is works and found.detail.startswith(detail)


@pytest.mark.parametrize(
    ("settings", "detail"),
    [
        ("{}", "an API key pays (GEMINI_API_KEY)"),
        ('// "selectedType": "vertex-ai"\n"selectedType": "oauth-personal"', "a log-in pays"),
        ('{"auth": {"selectedType": "vertex-ai"}}', "a cloud account or a gateway pays"),
    ],
)
async def test_geminis_settings_decide_whether_its_key_pays(tmp_path, settings, detail):
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini" / "settings.json").write_text(settings)
    with_key = probe(tmp_path, GEMINI_API_KEY="dummy")

    found = await log_in_of(Profile("a", []), [], with_key, Handshake("gemini-cli"))

    assert found.detail.startswith(detail)


async def test_an_agent_that_waits_for_a_log_in_code_is_logged_out(tmp_path):
    command = ["sh", "-c", "echo https://accounts.google.com/o/oauth2/v2/auth; sleep 600"]

    handshake = await perform_handshake(probe(tmp_path), command)

    assert handshake.wants_log_in and not handshake.failure
