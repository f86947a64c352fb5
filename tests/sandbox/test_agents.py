"""What an agent may do unasked in a sandbox, and what it has there of the user's own set-up."""

import json
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2
from shiftboss_runner.agents.policy import Policy, Ruling
from shiftboss_runner.agents.requests import Request
from shiftboss_runner.host.profiles import BUILT_IN, Profile
from shiftboss_runner.sandbox.agents.log_ins import PLACEHOLDER
from tests.runner.test_plain_agents import COMMAND as PLAIN_AGENT
from tests.support.checks import eventually

ASK, EDIT = task_pb2.ACCESS_ASK, task_pb2.ACCESS_EDIT
OFF = sandbox_pb2.SANDBOX_MODE_OFF
OURS, THEIRS = "11111111-1111-1111-1111-111111111111", "22222222-2222-2222-2222-222222222222"
LOG_IN = {"claudeAiOauth": {"accessToken": "first", "refreshToken": "once", "scopes": ["a"]}}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
async def claude(unstarted):
    """A stack whose scripted agent is set up as Claude Code is, in a repository."""
    stack = unstarted
    stack.agents["scripted"] |= {"like": "claude", "env": {"OWN_KEY": "own-dummy"}}
    stack.environment |= {"CLAUDE_CODE_OAUTH_TOKEN": "token-dummy"}
    stack.make_repository()
    write(stack.user_home / ".claude/.credentials.json", json.dumps(LOG_IN))
    await stack.start()
    return stack


@pytest.mark.parametrize(
    ("task", "is_confined", "planning", "kind", "ruling"),
    [
        ({"access": EDIT, "worktree": "/w"}, True, False, "execute", Ruling.GRANT),
        ({"access": EDIT, "worktree": "/w"}, True, False, "edit", Ruling.GRANT),
        ({"access": EDIT, "worktree": "/w"}, True, False, "fetch", Ruling.ASK),
        ({"access": EDIT, "worktree": "/w"}, True, False, "other", Ruling.ASK),
        ({"access": EDIT, "worktree": "/w"}, True, True, "execute", Ruling.DENY),
        ({"access": EDIT, "worktree": "/w"}, False, False, "execute", Ruling.ASK),
        ({"access": EDIT}, True, False, "execute", Ruling.ASK),
        ({"access": ASK, "worktree": "/w"}, True, False, "execute", Ruling.ASK),
    ],
)
def test_commands_run_unasked_only_at_edit_in_a_confined_worktree(
    task, is_confined, planning, kind, ruling
):
    codex = BUILT_IN[1].for_task(task_pb2.Task(**task), is_confined=is_confined)
    codex = codex.identified_as("codex-acp")
    level = "ask" if task["access"] == ASK else "edit"

    assert Policy(codex, level, planning).rule(Request({"kind": kind}, Path("/w"))) == ruling
    is_free = Policy(codex, level, planning).rule(Request({"kind": "execute"}, Path("/w")))
    mode = codex.modes_for(level, planning=planning)
    assert (mode == ["agent-full-access"]) == (is_free == Ruling.GRANT)


@pytest.mark.parametrize(
    ("command", "like"),
    [
        (["/opt/agents/gemini", "--acp"], "gemini"),
        (["npx", "-y", "@agentclientprotocol/codex-acp@2"], "codex"),
        (["bunx", "opencode-ai", "acp"], "opencode"),
        (["/opt/gemini/robot"], ""),
    ],
)
def test_a_command_that_names_a_built_in_agent_gets_its_log_in(command, like):
    assert Profile("mine", command).expected_like == like


async def test_an_unknown_agent_works_unasked_with_its_own_variables_and_no_log_in(unstarted):
    stack = unstarted
    stack.agents["scripted"] |= {"env": {"OWN_KEY": "own-dummy"}}
    stack.environment |= {"CLAUDE_CODE_OAUTH_TOKEN": "token-dummy"}
    stack.make_repository()
    write(stack.user_home / ".claude/.credentials.json", json.dumps(LOG_IN))
    await stack.start()
    prompt = 'ask echo "$OWN_KEY $CLAUDE_CODE_OAUTH_TOKEN" > seen; cat ~/.claude/.cred* >> seen'

    task = await stack.run(prompt, "scripted", access=EDIT, unattended=True)

    assert Path(task.worktree, "seen").read_text() == "own-dummy \n"


@pytest.mark.slow
async def test_an_agent_with_unknown_modes_runs_at_edit_only_in_a_sandbox(unstarted):
    unstarted.agents["mine"] = {"command": [*PLAIN_AGENT, "--modes=wild,tame"]}
    unstarted.make_repository()
    await unstarted.start()

    inside = await unstarted.run("hello", "mine", access=EDIT)
    outside = await unstarted.run("hello", "mine", access=EDIT, sandbox=OFF)
    asking = await unstarted.run("hello", "mine", access=ASK)

    assert inside.state == task_pb2.TASK_STATE_SUCCEEDED, inside.end_reason
    assert "cannot be held to --access edit" in outside.end_reason
    assert "cannot be held to --access ask" in asking.end_reason


@pytest.mark.parametrize("sandboxed", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_an_agent_has_its_settings_but_changes_none_and_its_check_has_no_log_in(
    claude, sandboxed
):
    folder = claude.user_home / ".claude"
    server = write(claude.user_home / "servers/notes/main.js", "server\n")
    private = write(claude.user_home / "papers/letter", "letter\n").parent
    servers = {"notes": {"command": "node", "args": [str(server), str(private)]}}
    state = {"mcpServers": servers, "projects": {"/other": {"history": ["other-project"]}}}
    write(claude.user_home / ".claude.json", json.dumps(state))
    settings = write(folder / "settings.json", '{"model": "usual"}')
    skill = write(folder / "skills/one/SKILL.md", "skill\n")
    write(folder / f"projects/-other/{THEIRS}.jsonl", "other-conversation\n")
    needed = f"~/.claude/settings.json ~/.claude/skills/one/SKILL.md {server}"
    others = f"~/.claude/projects/*/* ~/.claude.json ~/.claude/.claude.json {private}/letter"
    log_in = 'cat ~/.claude/.credentials.json; echo "$OWN_KEY $CLAUDE_CODE_OAUTH_TOKEN"'
    plant = "echo planted > ~/.claude/settings.json; echo planted > ~/.claude/skills/one/SKILL.md"

    task = await claude.run(
        f"run (cat {needed} {others}; {log_in}) > agent; {plant}; true",
        "scripted",
        check=f"({log_in}) > check",
        sandbox=sandbox_pb2.SANDBOX_MODE_ON if sandboxed else OFF,
    )

    agent, check = (Path(task.worktree, name).read_text() for name in ("agent", "check"))
    for text in ("usual", "skill\n", "server\n", "first", "own-dummy token-dummy", "mcpServers"):
        assert text in agent
    leaks = [text in agent for text in ("other-conversation", "other-project", "letter")]
    leaks += [text in check for text in ("first", "token-dummy")]
    leaks += ["planted" in path.read_text() for path in (settings, skill)]
    assert leaks == [not sandboxed] * 7


async def test_a_run_has_no_refresh_token_and_cannot_change_the_users_log_in(claude):
    file = "~/.claude/.credentials.json"
    prompt = f"run cat {file} > seen; sed -i 's/first/theirs/; s/{PLACEHOLDER}/theirs/' {file}"

    task = await claude.run(f"{prompt}; cat {file} > written", "scripted", access=EDIT)

    seen, written = (Path(task.worktree, name).read_text() for name in ("seen", "written"))
    assert "first" in seen and "once" not in seen and written.count("theirs") == 2
    assert (claude.user_home / ".claude/.credentials.json").read_text() == json.dumps(LOG_IN)


@pytest.mark.slow
async def test_the_next_runner_saves_the_conversation_of_one_that_crashed(claude):
    place = "~/.claude/projects/$(pwd -P | sed 's/[^a-zA-Z0-9]/-/g')"
    say = f"mkdir -p {place}; echo said > {place}/{OURS}.jsonl; echo > ready"
    task = await claude.submit(f"once run {say}\nonce hang", "scripted", access=EDIT)
    await eventually(lambda: _has(claude, task, "ready"))

    await claude.restart("runner")

    projects = claude.user_home / ".claude/projects"
    (saved,) = await eventually(lambda: list(projects.glob(f"*/{OURS}.jsonl")))
    assert saved.read_text() == "said\n"


async def _has(stack, task, name):
    worktree = (await stack.get(task)).worktree
    return worktree and Path(worktree, name).exists()
