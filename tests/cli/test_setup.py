"""`setup` on a scratch PATH, where npm is a script that records what it was asked."""

import os
import pty

import pytest

from tests.support.instance import Instance

NPM = """
printf '%s\\n' "$@" > "$HOME/npm-arguments"
PATH=/usr/bin:/bin
mkdir -p "$3/node_modules/.bin" && cp "$0" "$3/node_modules/.bin/codex-acp"
echo added 1 package
"""


@pytest.fixture
def boss(tmp_path):
    boss = Instance(tmp_path)
    for name, script in {"codex": "", "gemini": "", "npm": NPM}.items():
        (boss.bin / name).write_text(f"#!/bin/sh\n{script}")
        (boss.bin / name).chmod(0o755)
    return boss


def states(answer):
    return {agent["name"]: agent["state"] for agent in answer["agents"]}


def test_with_nobody_to_ask_it_only_reports(boss):
    boss.configure('[agents.mine]\ncommand = ["absent"]')

    assert states(boss.json("setup")) == {
        "claude": "not found",
        "codex": "needs adapter",
        "gemini": "ready",
        "opencode": "not found",
        "mine": "not found",
    }
    assert not (boss.home / "adapters").exists()


def test_yes_installs_only_the_needed_adapter_into_the_home(boss, tmp_path):
    assert states(boss.json("setup", "--yes"))["codex"] == "ready"

    arguments = (tmp_path / "user" / "npm-arguments").read_text().split("\n")
    assert arguments[:3] == ["install", "--prefix", str(boss.home / "adapters")]
    [package] = [argument for argument in arguments if argument.startswith("@")]
    assert package.startswith("@agentclientprotocol/codex-acp@")


@pytest.mark.parametrize(("answer", "installed"), [(b"y\n", True), (b"n\n", False)])
def test_at_a_terminal_it_asks_first(boss, answer, installed):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(answer)
        done = boss("setup", stdin=stdin)

    assert "from npm into" in done.stderr
    assert (boss.home / "adapters").exists() == installed


def test_a_failing_or_missing_npm_is_named(boss):
    (boss.bin / "npm").write_text("#!/bin/sh\necho no network; exit 1")
    assert "no network\nError: npm failed" in boss("setup", "--yes", status=1).stderr

    (boss.bin / "npm").unlink()
    assert "install Node.js" in boss("setup", "--yes", status=1).stderr.splitlines()[-1]
