"""An agent's questions, from its process to the scheduler and back."""

import json

import pytest

from shiftboss.chat.v1.chat_pb2 import ListItemsRequest
from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_NEEDS_INPUT, TASK_STATE_SUCCEEDED
from tests.runner.scripts import begin, prompts, runs_gone, said
from tests.support.checks import eventually
from tests.support.questions import CLAUDE, CODEX, CODEX_ASYNC, TOOL, elicit

SQLITE = [{"choices": [2]}]
TOLD = 'Question: <data>"Which database?"</data>\nAnswer: SQLite'


async def test_the_agent_gets_the_answers_and_the_conversation_shows_them(stack):
    task = await begin(stack, elicit(CLAUDE))

    await stack.approve(task, answers=[{"choices": [2]}, {"choices": [3, 1], "text": "YAML"}])

    task = await stack.ended(task)
    content = {"question_0": "SQLite", "question_1": ["CSV", "XML"], "question_1_custom": "YAML"}
    assert json.loads(task.last_message) == {"action": "accept", "content": content}
    assert not task.HasField("assumptions")

    async def answers():
        page = await stack.chat.ListItems(ListItemsRequest(conversation_id=task.conversation_id))
        return [one.answer for item in page.items for one in item.approval.questions if one.answer]

    assert await eventually(answers) == ["SQLite", "CSV, XML; YAML"]


async def test_an_unattended_agent_is_told_to_decide_and_its_assumption_is_kept(stack):
    script = (elicit(CODEX), elicit(TOOL), r"say Done.\nAssumed: SQLite will do.")

    task = await stack.ended(await begin(stack, *script, unattended=True))

    to_question, to_form, _ = await stack.texts(task, "assistant")
    assert "Decide by yourself" in json.loads(to_question)["content"]["db_note"]
    assert json.loads(to_form) == {"action": "decline"}
    assert task.assumptions.questions == ["Which database?"]
    assert task.assumptions.statements == ["SQLite will do."]
    assert task.denials == [TOOL["message"]]


@pytest.mark.slow
@pytest.mark.parametrize("same_run", [True, False])
@pytest.mark.parametrize("denied", [False, True])
async def test_a_new_conversation_is_told_what_the_person_said(stack, same_run, denied):
    await stack.change_agent_settings(task_fresh_start_tokens=50_000)
    task = await stack.asking(await begin(stack, f"once {elicit(CODEX)}", "once usage 1 1 50001"))
    if same_run:
        await stack.send(task, "say more")
    if denied:
        await stack.deny(task, reason="Keep it simple.")
    else:
        await stack.approve(task, answers=SQLITE)
    if not same_run:
        await stack.send(await stack.ended(task), "say more")

    task = await stack.ended(task)

    (opening,) = prompts(stack, task)
    assert task.run_count == (1 if same_run else 2)
    assert opening.count('> Question: <data>"Which database?"</data>') == 1
    assert ("Keep it simple." if denied else "> Answer: SQLite") in opening


async def test_a_task_does_not_end_before_its_asynchronous_question_is_answered(stack):
    task = await begin(stack, elicit(CODEX_ASYNC), "say meanwhile")
    await said(stack, task, "meanwhile")

    await stack.approve(task, answers=SQLITE)

    task = await stack.ended(task)
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 1)
    assert TOLD in prompts(stack, task)[1]


@pytest.mark.slow
@pytest.mark.parametrize("form", [CODEX, CODEX_ASYNC], ids=["awaited", "asynchronous"])
@pytest.mark.parametrize("end", ["the timeout", "a pause", "the runner", "the scheduler"])
async def test_a_question_outlives_its_process_and_the_answer_is_told_once(timed, clock, form, end):
    task = await timed.asking(await begin(timed, elicit(form)))
    if end == "a pause":
        await timed.paused(await timed.pause(task))
        await timed.resume(task)
    elif end == "the runner":
        await timed.restart("runner")
    else:
        clock.advance(600)
    await runs_gone(timed)
    if end == "the scheduler":
        await timed.restart("scheduler")
    waiting = await timed.get(task)

    task = await timed.ended(await timed.approve(task, answers=SQLITE))

    assert (waiting.state, waiting.pending_approval.id) == (TASK_STATE_NEEDS_INPUT, "1.1.1")
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 2)
    assert "".join(prompts(timed, task)).count(TOLD) == 1


@pytest.mark.slow
async def test_a_tool_that_asks_again_gets_the_late_answers(timed, clock):
    task = await timed.asking(await begin(timed, f"later {elicit(TOOL)}", elicit(TOOL)))
    clock.advance(600)
    await runs_gone(timed)

    task = await timed.ended(await timed.approve(task, answers=[*SQLITE, {"text": "3"}, {}]))

    accepted = {"action": "accept", "content": {"region": "us", "replicas": 3}}
    assert json.dumps(accepted) in await timed.texts(task, "assistant")
    assert "Make the call again" in prompts(timed, task)[1]


@pytest.mark.slow
async def test_a_question_stays_open_after_the_agent_has_stopped_waiting(stack):
    form = CODEX | {"_meta": {"codex": {"autoResolutionMs": 60_000}}, "mode": "form"}
    asked = {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": form}
    given_up = {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": "q"}}
    script = (f"raw {json.dumps(asked)}", "wait go", f"raw {json.dumps(given_up)}", "say on")
    task = await stack.asking(await begin(stack, *script))
    (stack.directory / "go").touch()

    async def is_asked_again():
        return (await stack.get(task)).pending_approval.asynchronous

    await eventually(is_asked_again)
    task = await stack.ended(await stack.approve(task, answers=SQLITE))

    assert TOLD in prompts(stack, task)[1]


@pytest.mark.slow
@pytest.mark.parametrize("form", [CODEX, CODEX_ASYNC], ids=["awaited", "asynchronous"])
async def test_an_urgent_message_withdraws_a_question(stack, form):
    task = await stack.asking(await begin(stack, elicit(form)))

    await stack.scheduler.SendMessage(SendMessageRequest(id=task.id, text="say Neither.", now=True))

    task = await stack.ended(task)
    assert (task.state, task.last_message) == (TASK_STATE_SUCCEEDED, "Neither.")


@pytest.mark.slow
async def test_an_unattended_agent_that_asks_in_every_turn_still_ends(stack):
    task = await stack.ended(await begin(stack, f"always {elicit(CODEX_ASYNC)}", unattended=True))

    assert task.state == TASK_STATE_SUCCEEDED
    assert ["Decide by yourself" in text for text in prompts(stack, task)] == [False, True]


@pytest.mark.slow
async def test_a_form_that_cannot_be_shown_is_an_error_for_the_agent_and_a_note(stack):
    task = await stack.ended(await begin(stack, elicit(TOOL | {"mode": "url"})))

    assert json.loads(task.last_message)["code"] == -32602
    assert any("since it is not a form" in note for note in await stack.texts(task, "note"))
