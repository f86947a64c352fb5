"""An agent is held to a task's access whatever its name in the settings, or it is refused."""

import json
import typing

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import (
    ACCESS_ASK,
    ACCESS_EDIT,
    ACCESS_FULL,
    TASK_STATE_FAILED,
    Task,
)
from shiftboss_runner.agents.modes import Modes
from shiftboss_runner.host.environment import variables
from shiftboss_runner.host.profiles import KNOWN, Agents
from shiftboss_runner.host.terminals import terminal_command
from shiftboss_runner.settings import AgentSettings
from tests.runner.test_plain_agents import COMMAND

CLAUDE = ["--name=@agentclientprotocol/claude-agent-acp", "--modes=auto,default,acceptEdits,plan"]
CODEX_MODES = "--modes=agent,read-only,workspace-write"
SAY_MODE = json.dumps({"mode": None})
ASK, EDIT, FULL = ({"access": access} for access in (ACCESS_ASK, ACCESS_EDIT, ACCESS_FULL))
PLAN = {"access": ACCESS_FULL, "plan_only": True}


async def started(stack, name, flags, **settings):
    stack.agents = {name: {"command": [*COMMAND, *flags], **settings}}
    await stack.start()
    return stack


@pytest.mark.parametrize(
    ("name", "flags", "like", "fields", "mode"),
    [
        pytest.param("mine", CLAUDE, None, ASK, "default", id="by its own word"),
        pytest.param("mine", CLAUDE, None, EDIT, "acceptEdits", id="at edit"),
        pytest.param("codex", CLAUDE, None, ASK, "default", id="under another's name"),
        pytest.param("mine", CLAUDE, "codex", ASK, "default", id="with a wrong like"),
        pytest.param("mine", [CODEX_MODES], "codex", ASK, "read-only", id="by like"),
        pytest.param("mine", ["--modes=yolo,default,auto-edit"], None, EDIT, "default", id="fork"),
        pytest.param(
            "mine", ["--mode-option=yolo,default,autoEdit"], None, ASK, "default", id="an option"
        ),
        pytest.param("mine", ["--modes=wild,tame"], None, FULL, "wild", id="unknown, at full"),
    ],
)
async def test_it_is_put_in_the_mode_for_the_access(unstarted, name, flags, like, fields, mode):
    stack = await started(unstarted, name, flags, like=like)

    assert (await stack.run(SAY_MODE, name, **fields)).last_message == mode


async def test_it_plans_in_its_mode_for_planning(unstarted):
    stack = await started(unstarted, "mine", CLAUDE)

    task = await stack.asking(await stack.submit(SAY_MODE, "mine", **PLAN))

    assert task.pending_approval.detail == "plan"


@pytest.mark.parametrize(
    ("name", "flags", "fields", "words"),
    [
        ("mine", ["--modes=wild,tame"], ASK, "--access ask, since Shiftboss does not know"),
        ("mine", ["--mode-option=default,yolo"], EDIT, "(default and yolo)"),
        ("mine", ["--modes=wild,tame"], PLAN, 'under [agents.mine], as in like = "claude"'),
        ("claude", ["--modes=wild,tame"], ASK, 'mode "default" (it offers no such mode)'),
        ("mine", CLAUDE[:1], ASK, 'could not be put in its mode "default"'),
    ],
)
async def test_one_that_cannot_be_held_gets_no_prompt(unstarted, name, flags, fields, words):
    stack = await started(unstarted, name, flags)

    task = await stack.run(SAY_MODE, name, **fields)

    assert task.state == TASK_STATE_FAILED and words in task.end_reason
    assert await stack.texts(task, "assistant") == []


@pytest.mark.parametrize(
    ("ids", "mode"),
    [
        (["default"], "default"),
        (["default", "accept-edits", "auto-approve"], "default"),
        (["default", "careful"], ""),
        (["acceptEdits", "yolo"], ""),
        (["auto"], ""),
    ],
)
def test_a_default_mode_is_trusted_only_where_it_must_be_the_one_that_asks(ids, mode):
    assert Modes(ids).asking_mode() == mode


def test_a_command_of_the_users_gets_the_variables_that_any_built_in_agent_needs(home):
    given = {"mine": AgentSettings(command=["wrapper"], env={"NO_BROWSER": "mine"})}
    profiles = Agents(home, given).profiles
    mine, claude = (variables(Assignment(), {}, profiles[name]) for name in ("mine", "claude"))

    assert json.loads(mine["OPENCODE_PERMISSION"])["bash"] == "ask"
    assert (mine["GEMINI_CLI_TRUST_WORKSPACE"], mine["NO_BROWSER"]) == ("true", "mine")
    assert not claude.keys() & {"OPENCODE_PERMISSION", "NO_BROWSER"}


def test_like_alone_gives_the_built_in_program_and_its_keys(home):
    given = {"work": AgentSettings(like="claude", env={"CLAUDE_CONFIG_DIR": "/srv/work"})}
    work, claude = map(Agents(home, given).profiles.get, ("work", "claude"))

    assert (work.name, work.command, work.api_keys) == ("work", claude.command, claude.api_keys)
    assert work.identified_as("claude-agent-acp").env == {"CLAUDE_CONFIG_DIR": "/srv/work"}


def test_like_takes_every_built_in_name():
    literal, _none = typing.get_args(AgentSettings.model_fields["like"].annotation)

    assert list(typing.get_args(literal)) == [profile.name for profile in KNOWN]


def test_attach_opens_the_terminal_of_the_agent_that_it_is_like(home, tmp_path):
    (tmp_path / "claude").touch(mode=0o755)
    agents = Agents(home, {"work": AgentSettings(like="claude")})
    task = Task(agent="work", agent_conversation_id="s1")

    command = terminal_command(agents, task, {"PATH": str(tmp_path)})

    assert command == [str(tmp_path / "claude"), "--resume", "s1"]
