"""The real agents go on working in a sandbox when their access tokens expire."""

import json
import time
from pathlib import Path

import pytest

from tests.sandbox import vendors
from tests.sandbox.test_agents import write
from tests.support import real_agents, repositories
from tests.support.checks import wait_until

pytestmark = pytest.mark.slow

PORT = 8098
URL = f"http://127.0.0.1:{PORT}"
# How long before its token expires each agent wants another.
EARLY_SECONDS = {"claude": 300, "codex": 300, "gemini": 300, "opencode": 0}


@pytest.fixture
def boss(sandboxing_boss, agent):
    """A Shiftboss whose agent has no key, and so needs its log-in."""
    boss = sandboxing_boss
    repositories.make_repository(boss.work)
    real_agents.ADD[agent](boss)
    for name in ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        boss.environment.pop(name, None)
    codex = real_agents.CODEX_CONFIG.replace(real_agents.MODEL_URL, URL)
    gemini = {"security": {"auth": {"selectedType": "oauth-personal"}}}
    settings = {
        ".codex/config.toml": f'chatgpt_base_url = "{URL}"\n{codex}',
        ".gemini/settings.json": json.dumps(real_agents.GEMINI_SETTINGS | gemini),
        ".config/opencode/opencode.json": json.dumps({"model": "openai/gpt-5.5"}),
    }
    for name, text in settings.items():
        write(Path(boss.environment["HOME"], name), text)
    return boss


@pytest.fixture
def vendor(boss, agent, tmp_path):
    with (
        real_agents.serving(boss, PORT, vendors.Handler) as server,
        real_agents.beside_the_model(boss),
    ):
        trusted = str(vendors.set_up(server, tmp_path))
        boss.environment["HTTPS_PROXY"] = URL
        if agent == "claude":
            settings = json.dumps({"env": {"NODE_EXTRA_CA_CERTS": trusted}})
            write(Path(boss.environment["HOME"], ".claude/settings.json"), settings)
        else:
            boss.environment["NODE_EXTRA_CA_CERTS"] = trusted
        boss.up()
        yield server
        boss.close()


def log_in(boss, agent, expiry):
    path = Path(boss.environment["HOME"], vendors.FILES[agent])
    return write(path, json.dumps(vendors.log_in(agent, expiry)))


def run(boss, agent, prompt):
    return boss("run", "-a", agent, "--unattended", prompt).stdout.strip()


def run_until_told(boss, agent):
    """Start a task that waits in a command, and return its id and the file that ends the wait."""
    # Codex waits only ten seconds for a command, and Gemini takes equal ones for a loop.
    waits = "".join(
        f"RUN: echo {n} > ready; until test -e go; do sleep 0.1; done\n" for n in "abcdef"
    )
    id = run(boss, agent, f"{waits}RUN: cat ~/{vendors.FILES[agent]} > seen")
    top = Path(wait_until(lambda: boss.task(id).get("worktree")))
    wait_until(lambda: (top / "ready").exists())
    return id, top / "go"


@pytest.mark.parametrize("agent", vendors.FILES)
def test_an_agent_works_across_an_expiry_and_never_has_the_refresh_token(boss, vendor, agent):
    due = time.time() + 20
    users = log_in(boss, agent, due + EARLY_SECONDS[agent])

    id, go = run_until_told(boss, agent)
    wait_until(lambda: time.time() > due)
    vendor.revoked.add("access-0")
    go.touch()
    boss("wait", id)

    seen = go.with_name("seen").read_text()
    assert "access-1" in seen and "refresh-" not in seen
    assert vendor.used[-1] == "access-1" and len(vendor.refreshes) == 1
    assert "refresh-1" in users.read_text() and not boss.task(id).get("blocked")


@pytest.mark.parametrize("agent", ["codex"])
def test_an_added_accounts_log_in_is_refreshed_and_the_usual_one_left_alone(boss, vendor, agent):
    usual = log_in(boss, agent, time.time() - 60)
    before = usual.read_text()
    boss("account", "add", "work", "--agent", agent)
    folder = boss.home / "agent-accounts/work/codex"
    write(folder / "config.toml", usual.with_name("config.toml").read_text())
    write(folder / "auth.json", before)

    boss("wait", run(boss, "work", "RUN: true"))

    assert vendor.used[-1] == "access-1" and "refresh-1" in (folder / "auth.json").read_text()
    assert usual.read_text() == before


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_whose_token_is_refused_early_gets_another(boss, vendor, agent):
    log_in(boss, agent, time.time() + vendors.DAY)

    id, go = run_until_told(boss, agent)
    vendor.revoked.add("access-0")
    go.touch()
    boss("wait", id)

    assert (vendor.used[0], vendor.used[-1]) == ("access-0", "access-1")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_task_waits_for_a_log_in_that_the_vendor_has_ended(boss, vendor, agent):
    before = (users := log_in(boss, agent, time.time() - 60)).read_text()
    vendor.revoked.add("access-0")
    vendor.fault = (401, '{"error": "invalid_grant"}')

    id = run(boss, agent, "SAY: hi")

    wait_until(lambda: any(a.get("failedLogIns") for a in boss.json("account")["accounts"]))
    wait_until(lambda: "could not be refreshed" in boss("logs", id).stdout)
    assert users.read_text() == before and len(vendor.refreshes) == 1


@pytest.mark.parametrize("agent", ["codex"])
def test_runs_that_start_on_an_expired_token_refresh_it_once(boss, vendor, agent):
    users = log_in(boss, agent, time.time() - 60)

    ids = [run(boss, agent, "SAY: hi") for _ in "ab"]
    boss("wait", *ids)
    # Outside, the agent reads the file as the runner wrote it.
    boss("wait", boss("run", "-a", agent, "--no-sandbox", "SAY: hi").stdout.strip())

    assert len(vendor.refreshes) == 1 and set(vendor.used) == {"access-1"}
    assert "refresh-1" in users.read_text()
