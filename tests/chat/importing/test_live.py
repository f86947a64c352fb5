"""Conversations that Shiftboss stored as its tasks'."""

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import (
    TASK_EVENT_KIND_CREATED,
    TASK_EVENT_KIND_DELETED,
    TASK_EVENT_KIND_STARTED,
    TASK_EVENT_KIND_UPDATED,
)
from tests.chat.importing.histories import SESSION, Claude, gemini_log, talk
from tests.chat.test_follower import Scheduler, caught_up, serve


@pytest.mark.parametrize("import_first", [True, False])
async def test_a_task_s_conversations_are_not_imported_but_its_subagents_are(
    imports, chat, host, import_first
):
    imports.write(talk("said once"), "s1.jsonl")
    imports.write(talk("said once", session="s2"), "s2.jsonl")
    subagent = Claude(isSidechain=True, agentId="a1")
    imports.write(subagent.user("look around"), "agent-a1.jsonl")
    scheduler = Scheduler()
    await serve(host, scheduler)
    if import_first:
        assert await imports.counts() == (3, 3)
    scheduler.happen(TASK_EVENT_KIND_STARTED, agent="my-claude", agent_conversation_id="s1")
    scheduler.happen(TASK_EVENT_KIND_UPDATED, agent_conversation_id="s2", prompt="said once")
    await caught_up(chat, scheduler)
    await imports.run()

    assert [hit.conversation_id for hit in (await chat.search("said once")).hits] == ["task-1"]
    (imported,) = (each for each in (await chat.conversations()).conversations if not each.task)
    assert imported.parent_conversation_id == "task-1"
    assert (await chat.conversation()).agent_conversation_id == "s2"


@pytest.mark.parametrize("import_first", [True, False])
async def test_the_subagents_of_a_task_with_secrets_are_not_imported(
    imports, chat, host, import_first
):
    subagent = Claude(isSidechain=True, agentId="a1")
    imports.write(subagent.user("the key is dummy-4f9a7c1e"), "agent-a1.jsonl")
    scheduler = Scheduler()
    await serve(host, scheduler)
    if import_first:
        assert await imports.counts() == (1, 1)
    scheduler.happen(TASK_EVENT_KIND_STARTED, agent_conversation_id="s1", has_secrets=True)
    await caught_up(chat, scheduler)

    assert await imports.counts() == (0, 0)
    imports.append(subagent.says("I used dummy-4f9a7c1e"), "agent-a1.jsonl")
    assert await imports.counts() == (0, 0)
    assert all(each.task for each in (await chat.conversations()).conversations)
    assert not (await chat.search("dummy-4f9a")).hits


async def test_a_subagent_in_a_task_s_own_file_is_followed(imports, chat, host):
    scheduler = Scheduler()
    await serve(host, scheduler)
    scheduler.happen(TASK_EVENT_KIND_STARTED, agent_conversation_id="s1")
    await caught_up(chat, scheduler)
    subagent = Claude(prefix="v", isSidechain=True, agentId="a1")
    imports.write(talk("go") + subagent.user("look") + subagent.says("one"))
    assert await imports.counts() == (1, 2)
    imports.append(subagent.says("two"))

    assert await imports.counts() == (1, 1)
    (imported,) = (each for each in (await chat.conversations()).conversations if not each.task)
    assert (imported.title, imported.output_tokens) == ("look", 6)


async def test_a_task_that_changes_agent_keeps_one_conversation(imports, chat, host):
    scheduler = Scheduler()
    await serve(host, scheduler)
    scheduler.happen(TASK_EVENT_KIND_STARTED, agent="claude", agent_conversation_id="s1")
    scheduler.happen(TASK_EVENT_KIND_STARTED, agent="gemini", agent_conversation_id="g")
    await caught_up(chat, scheduler)
    imports.write(talk("go"))
    imports.write(gemini_log("go", "done"), "session-g.jsonl")

    assert await imports.counts() == (0, 0)
    held = await chat.conversation()
    assert (held.agent, held.agent_conversation_id) == ("gemini", "g")


async def test_a_continued_conversation_stays_whole_and_doubles_nothing(imports, chat, host):
    scheduler = Scheduler()
    await serve(host, scheduler)
    imports.write(talk("one", "two"))
    await imports.run()
    continuation = {"conversation_id": SESSION, "agent_conversation_id": "s1"}
    scheduler.happen(TASK_EVENT_KIND_CREATED, prompt="live", continuation=continuation)
    await caught_up(chat, scheduler)
    imports.write(talk("one", "two", "while queued", "four"))
    await imports.run()

    scheduler.happen(TASK_EVENT_KIND_STARTED, run_count=1, agent_conversation_id="s1")
    await caught_up(chat, scheduler)
    for log in (talk("one", "two", "while queued", "four", "live"), talk("rewritten")):
        imports.write(log)
        assert await imports.counts() == (0, 0)

    assert await imports.texts() == ["one", "two", "while queued", "four"]
    assert [hit.conversation_id for hit in (await chat.search("live")).hits] == ["task-1"]
    assert (await chat.conversation()).continued_conversation_id == SESSION


async def test_the_subagents_of_a_deleted_task_are_not_imported(imports, chat, host):
    scheduler = Scheduler()
    await serve(host, scheduler)
    scheduler.happen(TASK_EVENT_KIND_STARTED, agent_conversation_id="s1", has_secrets=True)
    scheduler.happen(TASK_EVENT_KIND_DELETED, agent_conversation_id="s1")
    await caught_up(chat, scheduler)
    subagent = Claude(isSidechain=True, agentId="a1")

    imports.write(subagent.user("the key is dummy-4f9a7c1e"), "agent-a1.jsonl")

    assert await imports.counts() == (0, 0)
