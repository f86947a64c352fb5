import json

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.host.environment import variables
from shiftboss_runner.host.profiles import API_KEYS, BUILT_IN
from tests.runner.processes import until
from tests.support import scripted_agent
from tests.support.checks import eventually


async def variables_of(stack, agent, **fields):
    task = await stack.run("env" if agent == "shell" else "run env", agent, **fields)
    (item,) = await stack.items(task)
    lines = (item.command_output.text or item.tool.output).splitlines()
    return dict(line.split("=", 1) for line in lines)


@pytest.mark.parametrize("agent", ["shell", "scripted"])
async def test_a_task_has_the_runners_variables_and_then_its_own(unstarted, agent):
    stack = unstarted
    stack.environment |= {"KEPT": "runner", "REPLACED": "runner", "SHIFTBOSS_TOKEN": "secret"}
    await stack.start()

    seen = await variables_of(stack, agent, env={"REPLACED": "a $b 'c'", "SHIFTBOSS_TASK_ID": "9"})

    assert (seen["KEPT"], seen["REPLACED"]) == ("runner", "a $b 'c'")
    assert (seen["SHIFTBOSS_TASK_ID"], seen["PWD"]) == ("1", str(stack.directory))
    assert "SHIFTBOSS_TOKEN" not in seen


async def test_the_path_is_the_tasks_else_the_submitters_else_the_runners(stack):
    own, submitters = f"/own:{stack.bin}", f"/submitter:{stack.bin}"
    cases = [
        {"env": {"PATH": own}, "submitter_path": submitters},
        {"submitter_path": submitters},
        {},
    ]

    paths = [(await variables_of(stack, "shell", **fields))["PATH"] for fields in cases]

    assert paths == [own, submitters, str(stack.bin)]


async def test_an_agent_gets_an_inherited_api_key_only_if_its_settings_say_so(unstarted):
    stack = unstarted
    stack.environment |= dict.fromkeys(API_KEYS, "inherited")
    paying = {"command": scripted_agent.command(), "pass_api_key": True}
    own = {"command": scripted_agent.command(), "env": {"GEMINI_API_KEY": "given"}}
    stack.agents |= {"codex": paying, "custom": paying, "gemini": own}
    await stack.start()

    async def keys(agent, **fields):
        return (await variables_of(stack, agent, **fields)).keys() & API_KEYS

    assert await keys("scripted") == set()
    assert await keys("scripted", env={"OPENAI_API_KEY": "given"}) == {"OPENAI_API_KEY"}
    assert await keys("gemini") == {"GEMINI_API_KEY"}
    assert await keys("codex") == {"OPENAI_API_KEY", "CODEX_API_KEY"}
    assert await keys("custom") == await keys("shell") == set(API_KEYS)


async def test_no_secret_rests_in_the_spool(unstarted):
    stack = unstarted
    stack.environment["INHERITED"] = "hunter2"
    await stack.start()
    task = await stack.running(await stack.submit(until("go"), env={"GIVEN": "hunter2"}))

    (spool,) = stack.spools
    files = [path for path in spool.iterdir() if path.is_file()]
    assert files
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
    assert spool.stat().st_mode & 0o077 == 0
    (stack.directory / "go").touch()
    await stack.ended(task)
    await eventually(lambda: not stack.spools)


def opencode_variables(inherited, plan_approved=False, **fields):
    assignment = Assignment(task=fields, handover={"plan_approved": plan_approved})
    return variables(assignment, inherited, BUILT_IN[-1])


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({}, "ask"),
        ({"access": "ACCESS_FULL"}, "allow"),
        ({"access": "ACCESS_FULL", "plan_only": True}, "deny"),
        ({"plan_only": True, "plan_approved": True}, "ask"),
    ],
)
def test_opencode_gets_its_access_on_top_of_what_its_variables_hold(fields, rule):
    theirs = {
        "OPENCODE_PERMISSION": '{"bash": "allow", "read": "deny"}',
        "OPENCODE_CONFIG_CONTENT": '{"agent": {"build": {"model": "mine"}}}',
    }

    seen = opencode_variables(theirs, **fields)

    assert json.loads(seen["OPENCODE_PERMISSION"]).items() >= {("bash", rule), ("read", "deny")}
    assert json.loads(seen["OPENCODE_CONFIG_CONTENT"])["agent"]["build"]["model"] == "mine"


def test_opencode_does_not_start_if_its_access_cannot_be_set():
    with pytest.raises(FailedPrecondition, match="OPENCODE_CONFIG_CONTENT is not plain JSON"):
        opencode_variables({"OPENCODE_CONFIG_CONTENT": "{ // mine"})
