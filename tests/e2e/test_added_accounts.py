"""Adding, using and removing an account, through the command line."""

import json
import tarfile

import pytest

from tests.support import repositories, scripted_agent

pytestmark = pytest.mark.slow

SCRIPT = "env CLAUDE_CONFIG_DIR\nenv CLAUDE_CODE_OAUTH_TOKEN\nenv COLOUR"


@pytest.fixture
def boss(boss):
    command = json.dumps(scripted_agent.command())
    boss.configure(f"[agents.claude]  # Mine.\ncommand = {command}\nenv.COLOUR = 'red'")
    boss.environment["CLAUDE_CODE_OAUTH_TOKEN"] = "usual"
    return boss.up()


def finished(boss, *flags):
    id = boss("run", *flags, SCRIPT).stdout.strip()
    boss("wait", id)
    return boss.task(id)["account"], boss("logs", id).stdout


def test_an_account_works_at_once_and_only_where_it_is_named(boss):
    config = (boss.home / "config.toml").read_bytes()
    folder = boss.home / "agent-accounts/able/claude"

    added = boss("account", "add", "able", "--agent", "claude")
    account, said = finished(boss, "-a", "able")

    assert "`shiftboss account login able`" in added.stderr
    assert (boss.home / "config.toml").read_bytes() == config
    assert account == "able" and f"CLAUDE_CONFIG_DIR={folder}" in said
    assert "CLAUDE_CODE_OAUTH_TOKEN is unset" in said and "COLOUR is unset" in said
    account, said = finished(boss)
    assert account == "claude" and "CLAUDE_CONFIG_DIR is unset" in said
    boss("account", "set", "claude", "--max-running", 0)
    assert finished(boss, "-a", "claude,able", "--model", "large")[0] == "able"

    (folder / ".credentials.json").write_text("{}")
    boss("backup", backup := boss.work / "backup.tar.gz")
    with tarfile.open(backup) as archive:
        kept = [name for name in archive.getnames() if "agent-accounts/able/" in name]
    assert [name.rpartition("/")[2] for name in kept] == ["claude"]

    id = boss("run", "-a", "able", "--at", "+1h", "hello").stdout.strip()
    assert f"`shiftboss cancel {id}`" in boss.refusal("account", "rm", "able", "--yes")
    boss("cancel", id)
    assert "add --yes" in boss("account", "rm", "able", status=1).stderr
    boss("account", "rm", "able", "--yes")
    assert not list(folder.parents[1].iterdir())
    assert 'no agent "able"' in boss.refusal("run", "-a", "able", "hello")


def test_an_account_that_is_still_to_review_a_task_is_not_removed(boss):
    repositories.make_repository(boss.work)
    boss("account", "add", "able", "--agent", "claude")

    id = boss("run", "--review-by", "able", "--at", "+1h", "hello").stdout.strip()

    assert f"`shiftboss cancel {id}`" in boss.refusal("account", "rm", "able", "--yes")


def test_signing_in_runs_the_agents_own_command_and_bad_names_are_refused(boss):
    boss("account", "add", "work", "--agent", "claude")
    (boss.bin / "claude").write_text(
        '#!/bin/sh\necho "$* in $CLAUDE_CONFIG_DIR with ${CLAUDE_CODE_OAUTH_TOKEN-no token}"\n'
    )
    (boss.bin / "claude").chmod(0o755)

    said = boss("account", "login", "work", "--", "--console").stdout

    assert said == f"auth login --console in {boss.home}/agent-accounts/work/claude with no token\n"
    for name, why in {
        "work": "already",
        "codex": "name of an agent",
        "shell": "cannot be named",
        "../up": "cannot be named",
    }.items():
        assert why in boss.refusal("account", "add", name, "--agent", "claude")
    assert "not installed" in boss.refusal("account", "add", "more", "--agent", "codex")
    assert "not made by" in boss.refusal("account", "rm", "claude", "--yes")
    assert "work" in boss.refusal("account", "login", "wrok")
