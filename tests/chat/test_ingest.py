import pytest

from shiftboss.chat.v1.item_pb2 import ORIGIN_PERSON
from shiftboss_chat.store.item_writes import MAX_ITEM_BYTES
from shiftboss_common.times import from_timestamp
from tests.chat.harness import add, batch, put
from tests.support.checks import refused


async def test_the_first_write_makes_the_conversation_on_the_tokens_machine(chat, clock):
    await chat.write(put("a", user="hi"), title="Fix it", agent="codex", task="1", machine="other")
    await chat.write(put("b", assistant="ok", at=2_000_000_000), title="Too late")

    made = await chat.conversation()
    assert (made.title, made.agent, made.task, made.machine) == ("Fix it", "codex", "1", "laptop")
    assert (made.item_count, made.epoch, made.update_time.seconds) == (2, 1, 2_000_000_000)
    assert from_timestamp(made.create_time) == clock.now()


async def test_chunks_make_one_item_stored_as_they_came(chat):
    await chat.write(add("a", 1, assistant="one \x1b[3", at=5, run="r1"))
    await chat.write(add("a", 2, assistant="1m\0two", at=6), add("a", 3, assistant="!"))
    assert not (await chat.item("a")).complete
    await chat.write(add("a", 4, complete=True))

    (item,) = await chat.items()
    assert item.assistant.text == "one \x1b[31m\0two!"
    assert (item.seq, item.complete, item.create_time.seconds, item.run) == (1, True, 5, "r1")


async def test_a_tool_call_is_one_item_with_its_result(chat):
    await chat.write(put("t", 1, tool={"title": "ls"}, complete=False), put("n", note="between"))
    await chat.write(put("t", 2, tool={"command": "ls", "output": "a\n"}, complete=False))
    await chat.write(add("t", 3, tool={"output": "b\n"}, complete=True))

    tool, note = await chat.items()
    assert (tool.tool.title, tool.tool.command, tool.tool.output) == ("", "ls", "a\nb\n")
    assert (tool.seq, note.seq, tool.revision > note.revision) == (1, 2, True)


@pytest.mark.parametrize("delivered", range(1, 5))
async def test_a_replay_after_a_restart_changes_nothing(chat, delivered):
    writes = [
        put("prompt", user="go"),
        add("a", 1, assistant="x"),
        add("a", 2, assistant="y"),
        add("a", 3, assistant="z", complete=True),
    ]
    await chat.write(*writes[:delivered])
    await chat.stop()
    await chat.start()
    await chat.write(*writes)
    once = await chat.page()
    await chat.write(*writes)

    assert await chat.page() == once
    assert [item.user.text + item.assistant.text for item in once.items] == ["go", "xyz"]


async def test_a_write_that_changes_nothing_still_outranks_older_ones(chat):
    await chat.write(put("p", 0, user="go", run="r1", origin=ORIGIN_PERSON))
    before = await chat.page()
    await chat.write(put("p", 9, user="go"))
    await chat.write(put("p", 5, user="stale"))
    assert await chat.page() == before


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        pytest.param(put("", note="x"), "1 to 200 bytes", id="no id"),
        pytest.param(put("é" * 101, note="x"), "1 to 200 bytes", id="long id"),
        pytest.param(put("x"), "no body", id="no body"),
        pytest.param(put("x", note="x", run="r" * 201), "200 bytes", id="long run"),
        pytest.param(put("x", note="x" * MAX_ITEM_BYTES), "3 MiB", id="too large"),
        pytest.param(add("old", 1, note="x" * (2 << 20)), "3 MiB", id="grows too large"),
        pytest.param(add("old", 1, assistant="x"), "replace", id="append of another kind"),
        pytest.param(add("old", 1, artifact={"title": "x"}), "replace", id="append of no text"),
        pytest.param(put("x", note="x", at=1 << 60), "years", id="absurd time"),
    ],
)
async def test_a_bad_write_is_refused_and_its_whole_call_with_it(chat, bad, words):
    await chat.write(put("old", note="y" * (2 << 20)))
    before = await chat.conversations(), await chat.page()

    with refused("INVALID_ARGUMENT", words):
        await chat.send(batch("task-2", put("a", note="fine")), batch("task-1", bad))

    assert (await chat.conversations(), await chat.page()) == before


@pytest.mark.parametrize("bad", [batch(""), batch("task-1", title="x" * 20_000)])
async def test_a_bad_conversation_is_refused(chat, bad):
    with refused("INVALID_ARGUMENT"):
        await chat.send(bad)


async def test_a_backlog_of_many_items_and_appends_is_taken_in_one_call(chat):
    items = [put(f"i{n}", note=str(n)) for n in range(1200)]
    await chat.write(*items)
    await chat.write(*items, *(add("a", n, assistant="x" * 100) for n in range(1, 10_001)))

    assert (await chat.conversation()).item_count == 1201
    assert (await chat.item("a")).assistant.text == "x" * 1_000_000
