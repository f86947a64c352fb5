import asyncio

import pytest
from google.protobuf.json_format import MessageToJson

from shiftboss.chat.v1.chat_pb2 import DIRECTION_AFTER as AFTER
from shiftboss.chat.v1.chat_pb2 import DIRECTION_BEFORE as BEFORE
from shiftboss.chat.v1.chat_pb2 import DIRECTION_TAIL as TAIL
from shiftboss_chat.store.pages import MAX_PAGE_BYTES
from tests.chat.harness import add, batch, put
from tests.support.checks import refused


def notes(count, text="x"):
    return [put(f"n{n}", note=text) for n in range(1, count + 1)]


def seqs(page):
    return [item.seq for item in page.items]


async def test_pages_go_tail_after_and_before(chat):
    await chat.write(*notes(5))
    cases = [
        (0, 0, [4, 5], True, False),
        (TAIL, 1, [4, 5], True, False),
        (AFTER, 0, [1, 2], False, True),
        (AFTER, 1, [2, 3], True, True),
        (AFTER, 3, [4, 5], True, False),
        (AFTER, 5, [], True, False),
        (AFTER, 2**63 - 1, [], True, False),
        (BEFORE, 2**63 - 1, [4, 5], True, False),
        (BEFORE, 5, [3, 4], True, True),
        (BEFORE, 3, [1, 2], False, True),
        (BEFORE, 1, [], False, True),
    ]
    for direction, seq, *expected in cases:
        page = await chat.page(direction=direction, seq=seq, epoch=1, page_size=2)
        assert [seqs(page), page.has_older, page.has_newer] == expected, (direction, seq)
        assert not page.cursor_reset


async def test_a_cursor_from_another_epoch_gets_the_tail(chat):
    await chat.write(*notes(5))
    page = await chat.page(direction=AFTER, seq=1, epoch=7, page_size=2)
    assert (seqs(page), page.cursor_reset, page.epoch) == ([4, 5], True, 1)


async def test_a_page_has_200_items_unless_asked_and_1000_at_most(chat):
    await chat.write(*notes(1001))
    assert len((await chat.page()).items) == 200
    assert len((await chat.page(page_size=5000)).items) == 1000


async def test_a_large_page_is_trimmed_far_from_the_cursor(chat):
    await chat.write(*notes(5, "x" * 700_000))
    assert seqs(await chat.page()) == [4, 5]
    assert seqs(await chat.page(direction=AFTER, seq=1)) == [2, 3]
    assert seqs(await chat.page(direction=BEFORE, seq=5)) == [3, 4]


async def test_a_page_fits_as_json_too(chat):
    await chat.write(*notes(40, "\0" * 60_000))
    page = await chat.page()
    assert page.has_older
    assert MAX_PAGE_BYTES / 2 < len(MessageToJson(page, indent=None)) <= MAX_PAGE_BYTES


@pytest.mark.parametrize(
    "body",
    [
        {"tool": {"title": "cat", "output": "é" * 100_000}},
        {"tool": {"input_json": '["' + "x" * 100_000 + '"]', "output": "done"}},
        {"tool": {"diffs": [{"path": "a", "patch": "+b"}] * 20_000}},
        {"assistant": {"text": "x" * (5 << 19)}},
    ],
)
async def test_a_long_body_is_cut_in_a_page_and_fetched_apart(chat, body):
    write = put("big", **body)
    await chat.write(write)
    (kind,) = body

    (listed,), (watched,) = await chat.items(), (await chat.watch().read()).items
    whole = await chat.item("big")

    assert listed == watched
    assert listed.truncated and 0 < getattr(listed, kind).ByteSize() < 64 << 10
    assert not whole.truncated and getattr(whole, kind) == getattr(write.item, kind)


async def test_the_last_assistant_message_joins_the_last_consecutive_items(chat):
    await chat.write(put("u", user="go"))
    assert (await chat.conversation()).last_assistant_message == ""
    await chat.write(
        put("a", assistant="earlier"),
        put("t", tool={"title": "ls"}),
        put("b", assistant="All "),
        put("c", assistant="done."),
        put("n", note="ended"),
    )
    assert (await chat.conversation()).last_assistant_message == "All done."


async def test_of_a_huge_last_message_the_end_is_returned(chat):
    for n in range(5):
        await chat.write(put(f"a{n}", assistant="語" * 330_000 + str(n)))
    message = (await chat.conversation()).last_assistant_message
    assert message.endswith("語4") and 1 << 20 < len(message.encode()) <= 2 << 20


async def test_conversations_are_listed_newest_first_in_pages(chat):
    times = {"a": 30, "b": 10, "c": 20, "d": 20, "e": 40}
    await chat.send(*(batch(id, create_time={"seconds": at}) for id, at in times.items()))
    listed, token = [], ""
    for _ in range(3):
        page = await chat.conversations(page_size=2, page_token=token)
        listed += [conversation.id for conversation in page.conversations]
        token = page.next_page_token
    assert ("".join(listed), token) == ("eadcb", "")


async def test_bad_requests_name_their_cause(chat):
    await chat.write(*notes(1))
    for call in (chat.conversation("nope"), chat.page("nope"), chat.watch("nope").read()):
        with refused("NOT_FOUND", '"nope"'):
            await call
    with refused("NOT_FOUND", 'no item "nope"'):
        await chat.item("nope")
    for call in (chat.page(seq=-1), chat.page(page_size=-1), chat.watch(after_revision=-1).read()):
        with refused("INVALID_ARGUMENT", "negative"):
            await call
    with refused("OUT_OF_RANGE", "watch again"):
        await chat.watch(after_revision=2).read()


async def test_a_follower_sees_an_item_grow_in_a_conversation_yet_to_come(chat):
    watch = chat.watch()
    first = await watch.read()
    assert (list(first.items), first.caught_up) == ([], True)

    for version, (piece, whole) in enumerate([("Hel", "Hel"), ("lo", "Hello")], 1):
        await chat.write(put(f"other{version}", note="x"), to="task-2")
        await chat.write(add("a", version, assistant=piece))
        assert [item.assistant.text for item in (await watch.read()).items] == [whole]


async def test_a_follower_misses_nothing_over_a_restart(chat):
    await chat.write(put("p", user="go"), add("a", 1, assistant="Hel"))
    revision = (await chat.page()).revision
    await chat.write(put("n", note="x"))
    await chat.stop()
    await chat.start()
    await chat.write(add("a", 2, assistant="lo"))

    resumed = await chat.watch(after_revision=revision).read()

    assert [(item.id, item.assistant.text) for item in resumed.items] == [("n", ""), ("a", "Hello")]


async def test_a_follower_that_is_behind_catches_up_in_batches(chat):
    await chat.write(*notes(1500))
    watch = chat.watch()
    first, second = await watch.read(), await watch.read()
    assert seqs(first) + seqs(second) == list(range(1, 1501))
    assert (first.caught_up, second.caught_up) == (False, True)


async def test_a_follower_gets_every_item_of_concurrent_writers_once(chat):
    watch = chat.watch()
    await watch.read()
    writing = asyncio.gather(*(chat.write(write) for write in notes(100)))
    seen = []
    while len(seen) < 100:
        seen += seqs(await watch.read())
    await writing
    assert seen == list(range(1, 101))
