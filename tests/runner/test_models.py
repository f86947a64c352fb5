"""Each role's model, the effort, and the mode."""

import pytest

from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, TASK_STATE_SUCCEEDED, Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.agents.controls import Controls
from shiftboss_runner.agents.model_roles import Choice, choose
from shiftboss_runner.host.profiles import BUILT_IN, level_of
from shiftboss_runner.settings import ModelSettings
from tests.runner.repo_ops import Reviewer
from tests.runner.reviewers import APPROVE, add_reviewer, reviewed, task_named
from tests.runner.scripts import begin
from tests.support.repositories import commit

DEFAULTS = ModelSettings(model="usual", plan_model="deep", review_model="sharp", effort="low")


@pytest.mark.parametrize(
    ("given", "role", "expected"),
    [
        ({}, "work", Choice("usual", "low", True)),
        ({}, "conflict", Choice("usual", "low", True)),
        ({}, "plan", Choice("deep", "low", False)),
        ({}, "review", Choice("sharp", "low", False)),
        ({"model": "mine"}, "plan", Choice("mine", "low", False)),
        ({"effort": "max"}, "work", Choice("usual", "max", True)),
        ({"model": "mine", "effort": "max"}, "work", Choice("mine", "max", True)),
        ({"conflict_model": "small", "effort": "max"}, "conflict", Choice("small", "max", False)),
    ],
)
def test_a_tasks_choice_goes_before_its_agents_settings(given, role, expected):
    assert choose(Task(**given), DEFAULTS, role) == expected


def option(id, category, *values):
    choices = [{"value": value} for value in values]
    return {"id": id, "category": category, "currentValue": values[0], "options": choices}


def claude(*options, obeys=True):
    """Return the controls of an agent with these options, and the calls that they make."""
    calls, state = [], {each["id"]: each for each in options}

    async def call(method, **params):
        calls.append((method, *params.values()))
        if obeys and "configId" in params:
            state[params["configId"]]["currentValue"] = params["value"]
        if not (obeys or options):
            controls.take({"sessionUpdate": "current_mode_update", "currentModeId": "auto"})
        return {"configOptions": [dict(each) for each in state.values()]}

    controls = Controls(BUILT_IN[0], call)
    modes = {"availableModes": [{"id": "auto"}, {"id": "default"}]}
    controls.take({"modes": modes, "configOptions": [dict(each) for each in options]})
    return controls, calls


async def test_the_mode_is_set_as_a_config_option_if_it_is_one():
    controls, calls = claude(option("approvals", "mode", "auto", "default"))

    assert await controls.set_mode(level_of(ACCESS_ASK), planning=False) == "default"
    assert calls == [("session/set_config_option", "approvals", "default")]


@pytest.mark.parametrize("options", [[option("mode", "mode", "auto", "default")], []])
async def test_a_mode_that_is_accepted_but_not_entered_fails_the_task(options):
    controls, _ = claude(*options, obeys=False)

    with pytest.raises(FailedPrecondition, match=r'mode "default" \(it reports "auto"\)'):
        await controls.set_mode(level_of(ACCESS_ASK), planning=False)


async def test_an_unknown_effort_is_refused_with_the_levels():
    controls, calls = claude(option("thinking", "thought_level", "low", "medium", "high"))

    with pytest.raises(FailedPrecondition, match=r'no effort "hihg"; use low, medium or high\.'):
        await controls.set_effort("hihg")
    await controls.set_effort("high")

    assert calls == [("session/set_config_option", "thinking", "high")]


async def test_a_task_gets_no_prompt_with_an_effort_that_its_agent_lacks(stack):
    task = await stack.run("say worked", "scripted", effort="high")

    assert "has no levels of effort; leave out --effort" in task.end_reason
    assert not task.last_message


@pytest.mark.slow
async def test_a_conflict_has_its_model_and_later_work_the_agents_own(stack, reviewer):
    repo = stack.make_repository({"a": "old\n"})
    script = "always model", "edit a ours", "later edit a both"
    task = await stack.ended(await begin(stack, *script, conflict_model="small"))
    commit(repo, {"a": "theirs\n"})

    [task] = await reviewer.merge_all(task, send_back=True)
    task = await stack.ended(await stack.send(task, "say more"))

    said = await stack.texts(task, "assistant")
    assert [text for text in said if text in ("small", "scripted-1")] == [
        *("scripted-1", "small", "scripted-1")
    ]


@pytest.mark.slow
async def test_the_model_changes_for_a_conflict_and_back_within_a_run(stack):
    stack.make_repository({"a": "old\n"})
    conflict = "echo 1 >a; git stash -q; echo 2 >a; git commit -qam Two; git stash pop"
    script = "always model", f"run {conflict}", "later edit a both"

    task = await stack.ended(
        await begin(stack, *script, conflict_model="small", check="! mkdir .again")
    )

    said = await stack.texts(task, "assistant")
    assert [text for text in said if text in ("small", "scripted-1")] == [
        *("scripted-1", "small", "scripted-1")
    ]
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("given", "expected"), [("", "sharp"), ("mine", "mine")])
async def test_a_reviewer_has_the_review_model(host, unstarted, given, expected):
    add_reviewer(unstarted, "kind", "model", APPROVE)
    unstarted.agents["kind"] |= {"model": "usual", "review_model": "sharp"}
    unstarted.make_repository()
    await unstarted.start()
    task = await begin(unstarted, "edit a 1", model="big", reviewer="kind", review_model=given)

    task = await reviewed(Reviewer(unstarted, host), task)

    reviewer = task_named(task.agent_review.task)
    assert (await unstarted.texts(reviewer, "assistant"))[0] == expected
