"""Which conversations an agent can continue, and with what task."""

import pytest

from shiftboss.chat.v1.chat_pb2 import GetContinuationRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from tests.chat.harness import put
from tests.chat.importing.histories import SESSION, Claude, talk
from tests.support.checks import refused


async def continuing(chat, id=SESSION, **fields):
    return await chat.stub.GetContinuation(GetContinuationRequest(id=id, **fields))


async def test_the_task_has_the_agent_place_and_last_words_of_the_conversation(imports, chat):
    await imports.run(imports.write(talk("go", "x" * 5000 + "Done.")))
    continuation = {
        "conversation_id": SESSION,
        "agent_conversation_id": "s1",
        "last_message": "x" * 1995 + "Done.",
    }

    assert await continuing(chat) == Task(
        agent="claude",
        directory=(await chat.conversation(SESSION)).directory,
        pinned_machine="laptop",
        continuation=continuation,
        checkout="CHECKOUT_IN_PLACE",
    )
    assert (await continuing(chat, agents=["claude"], directory="/mine")).directory == "/mine"


@pytest.mark.parametrize("agents", [["codex"], ["claude", "codex"]])
async def test_no_other_agent_can_continue_it(imports, chat, agents):
    await imports.run(imports.write(talk("go")))
    with refused("INVALID_ARGUMENT", "was held with claude"):
        await continuing(chat, agents=agents)


async def test_a_conversation_that_cannot_be_continued_gets_the_way_out(imports, chat):
    imports.write(Claude(cwd="").user("go"))
    imports.write(Claude(isSidechain=True, agentId="a1").user("look around"), "agent-a1.jsonl")
    await imports.run()
    (subagent,) = (c.id for c in (await chat.conversations()).conversations if c.id != SESSION)
    await chat.write(put("a", user="go"), to="nameless")

    for id, status, words in [
        (SESSION, "INVALID_ARGUMENT", "names no directory"),
        (subagent, "FAILED_PRECONDITION", f"continue {SESSION}"),
        ("task-7", "FAILED_PRECONDITION", "shiftboss send 7"),
        ("nameless", "FAILED_PRECONDITION", "what its agent calls it"),
        ("claude-unknown", "NOT_FOUND", "claude-unknown"),
    ]:
        with refused(status, words):
            await continuing(chat, id)
