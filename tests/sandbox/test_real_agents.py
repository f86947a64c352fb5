"""The real agents in a sandbox, with a mock model on the machine's loopback."""

import json
from pathlib import Path

import pytest

from shiftboss_chat.histories import records
from shiftboss_chat.histories.changes import Put
from shiftboss_chat.histories.formats.places import usual_places
from shiftboss_runner.sandbox import bubblewrap
from tests.e2e.test_attach_real_agents import answer_first_questions, window
from tests.sandbox.test_agents import write
from tests.support import real_agents, repositories
from tests.support.checks import require, require_program, wait_until

pytestmark = pytest.mark.slow

ROOT, ANOTHER_USER = 0, 10001


@pytest.fixture
def user():
    return ROOT


@pytest.fixture
def boss(boss, user):
    """An instance with the sandbox on, in a repository."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    boss.sandboxed = True
    boss.configure("[agents.gemini]\npass_api_key = true")
    for tool in ("id", "sed", "grep", "uname"):
        (boss.bin / tool).symlink_to(require_program(tool))
    repositories.make_repository(boss.work)
    with real_agents.beside_the_model(boss, user=user):
        yield boss
        boss.close()


def said(boss, task):
    """Return a conversation as the agent's own history in the user's home has it."""
    own_id = task["agentConversationId"]
    files = records.files_for(own_id, usual_places(boss.environment))
    changes = (change for file in files for change in records.changes_in(file, own_id))
    return "\n".join(str(change.item) for change in changes if isinstance(change, Put))


@pytest.mark.parametrize("user", [ROOT, ANOTHER_USER])
@pytest.mark.parametrize("agent", real_agents.ADD)
def test_a_task_is_done_unattended_and_its_conversation_goes_on(boss, agent, user):
    real_agents.ADD[agent](boss)
    home = Path(boss.environment["HOME"])
    write(home / "diary", "private\n")
    own = home / (".config/opencode" if agent == "opencode" else f".{agent}")
    write(own / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Sweeps-up.\n---\nSweep.\n")
    (own / "plugins").mkdir()
    boss.up()
    prompt = (
        "RUN: id -u > /tmp/user; cat /tmp/user ~/diary > seen 2> /dev/null;"
        " git add -A; git commit -qm First\n"
        "WRITE: notes.txt written"
    )

    id = boss("run", "-a", agent, "--unattended", prompt).stdout.strip()
    boss("wait", id)
    first = boss.task(id)
    before = len(real_agents.model_requests(boss))
    boss("send", id, "RUN: git log --format=%s > log")
    boss("wait", id)

    task = boss.task(id)
    found = {name: Path(task["worktree"], name).read_text() for name in ("seen", "notes.txt")}
    assert found == {"seen": f"{user}\n", "notes.txt": "written\n"}
    assert "First\n" in Path(task["worktree"], "log").read_text()
    assert not task.get("blocked")
    assert "Sweeps-up" in json.dumps(real_agents.model_requests(boss))
    assert "denied" not in boss("logs", id).stdout.lower()
    assert task["agentConversationId"] == first["agentConversationId"]
    assert "commit -qm First" in json.dumps(real_agents.model_requests(boss)[before:])
    assert "commit -qm First" in said(boss, task) and "git log" in said(boss, task)


@pytest.mark.parametrize("user", [ROOT, ANOTHER_USER])
def test_codex_still_asks_at_ask_and_in_place(boss, user):
    real_agents.add_codex(boss)
    boss.up()
    prompt = "RUN: echo read-$((6 * 7)); touch unasked\nESCALATE: touch asked"

    for flags, unasked in {("--access", "ask"): False, ("--in-place",): True}.items():
        id = boss("run", "-a", "codex", *flags, prompt).stdout.strip()
        task = boss.wait_for(id, state="TASK_STATE_NEEDS_INPUT")
        top = Path(task.get("worktree") or boss.work)
        assert [(top / name).exists() for name in ("unasked", "asked")] == [unasked, False]
        boss("approve", id)
        boss("wait", id)
        assert (top / "asked").exists()
    assert "read-42" in json.dumps(real_agents.model_requests(boss))


@pytest.mark.parametrize("agent", real_agents.ADD)
def test_doctor_starts_an_agent_in_a_sandbox(boss, agent):
    real_agents.ADD[agent](boss)

    checks = json.loads(boss("doctor", "--json", status=None).stdout)["checks"]

    found = {c["subject"]: c["detail"] for c in checks if "sandbox" in (c["subject"], c["check"])}
    assert found == {agent: "it starts in one", "sandbox": "one was made"}, checks


def test_doctor_tells_of_a_log_in_that_a_wrapper_moves_out_of_the_sandbox(boss):
    program = real_agents.add_claude(boss)
    del boss.environment["CLAUDE_CODE_OAUTH_TOKEN"]
    tokens = {"accessToken": "dummy", "scopes": ["user:inference"], "expiresAt": 2**42}
    log_in = Path(boss.environment["HOME"], "moved/.credentials.json")
    write(log_in, json.dumps({"claudeAiOauth": tokens}))
    real = program.rename(program.with_name("adapter"))
    write(program, f'#!/bin/sh\nCLAUDE_CONFIG_DIR=~/moved exec {real} "$@"\n').chmod(0o755)

    checks = json.loads(boss("doctor", "--json", status=None).stdout)["checks"]

    found = {c["check"]: (c["state"], c["detail"]) for c in checks if c["subject"] == "claude"}
    differs = "its log-in differs there (not logged in) from outside (a log-in pays)"
    assert (found["log-in"][0], found["sandbox"]) == ("ok", ("fault", differs))


def test_opencode_finds_the_folders_that_the_user_has_moved(boss):
    real_agents.add_opencode(boss)
    home = Path(boss.environment["HOME"])
    (home / "settings").mkdir()
    (home / ".config/opencode").rename(home / "settings/opencode")
    boss.environment |= {"XDG_CONFIG_HOME": f"{home}/settings", "XDG_DATA_HOME": f"{home}/data"}
    boss.up()

    id = boss("run", "-a", "opencode", "--unattended", "SAY: moved").stdout.strip()
    boss("wait", id)

    assert (home / "data/opencode/opencode.db").exists()
    assert "SAY: moved" in said(boss, boss.task(id))


def test_gemini_has_only_its_own_lines_of_the_env_file_in_the_home(boss):
    real_agents.add_gemini(boss)
    line = f"GEMINI_API_KEY={boss.environment.pop('GEMINI_API_KEY')}\n"
    write(Path(boss.environment["HOME"], ".env"), f"DATABASE_PASSWORD=dummy\n{line}")
    boss.up()

    id = boss("run", "-a", "gemini", "--unattended", "RUN: cat ~/.env > seen").stdout.strip()
    boss("wait", id)

    assert Path(boss.task(id)["worktree"], "seen").read_text() == line


def test_attach_opens_the_conversation_in_the_sandbox(boss):
    real_agents.add_codex(boss)
    answer_first_questions(boss, "codex")
    with Path(boss.environment["HOME"], ".codex/config.toml").open("a") as file:
        file.write(f'[projects."{boss.work}"]\ntrust_level = "trusted"\n')
    boss.up()
    id = boss("run", "-a", "codex", "RUN: true").stdout.strip()
    boss("wait", id)

    with window(boss, "attach", id) as (enter, expect):
        expect("Done.")
        enter("SAY: by-hand")
        wait_until(lambda: "by-hand" in json.dumps(real_agents.model_requests(boss)))
        assert "by-hand" not in said(boss, boss.task(id))
    wait_until(lambda: "attachment" not in boss.task(id))

    assert real_agents.hits(boss, "SAY: by-hand")[0]["conversationId"] == f"task-{id}"
