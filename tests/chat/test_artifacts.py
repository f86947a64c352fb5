"""The content of artifacts in the chat service."""

import random
from datetime import timedelta

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_SERVICE
from shiftboss.chat.v1 import chat_pb2, chat_pb2_grpc
from shiftboss.chat.v1.item_pb2 import CONTENT_STATE_DROPPED as DROPPED
from shiftboss.chat.v1.item_pb2 import CONTENT_STATE_STORED as STORED
from shiftboss_chat.service import open_chat
from shiftboss_chat.settings import ChatSettings
from shiftboss_chat.store import contents
from shiftboss_common.contracts.artifacts import MAX_ARTIFACT_BYTES, PIECE_BYTES
from tests.chat.harness import batch, put
from tests.chat.test_deletion import on_disk
from tests.support.checks import eventually, refused


def upload(id, content, to="task-1", version=0, **fields):
    artifact = {"title": id, "content_state": STORED, "size_bytes": len(content), **fields}
    write = batch(to, put(id, version, artifact=artifact))
    for number, at in enumerate(range(0, len(content), PIECE_BYTES)):
        write.pieces.add(item_id=id, number=number, data=content[at : at + PIECE_BYTES])
    return write


async def pieces(chat, id, within="task-1"):
    request = chat_pb2.ReadArtifactRequest(conversation_id=within, id=id)
    return [piece async for piece in chat.stub.ReadArtifact(request)]


async def read(chat, id, within="task-1"):
    return b"".join(piece.data for piece in await pieces(chat, id, within))


async def test_content_is_read_apart_from_its_item_and_is_not_searched(chat):
    long = b"needle" + random.Random(1).randbytes(2 * PIECE_BYTES)
    for _ in range(2):  # As after a crash of the runner.
        await chat.send(upload("long", long, mime_type="image/png"), upload("empty", b""))
    await chat.send(upload("svg", b"<svg/>", mime_type="image/svg+xml"))

    assert (await read(chat, "long"), await read(chat, "empty")) == (long, b"")
    types = [(await pieces(chat, id))[0].content_type for id in ("long", "svg")]
    assert types == ["image/png", "application/octet-stream"]
    page = await chat.page()
    assert (page.revision, page.ByteSize() < 500) == (3, True)
    assert not (await chat.search("needle")).hits

    await chat.send(upload("long", b"shorter", version=1))
    assert await read(chat, "long") == b"shorter"


async def test_equal_content_is_stored_once_and_erased_with_its_last_conversation(chat, host, home):
    owner = chat_pb2_grpc.ChatServiceStub(host.link("chat").channel)
    content = b"private" + bytes(100_000)
    await chat.send(*(upload(id, content, to) for id in "ab" for to in ("task-1", "task-2")))

    await owner.DeleteConversation(chat_pb2.DeleteConversationRequest(id="task-1"))
    await chat.send(upload("late", b"private too"))
    assert (await read(chat, "b", "task-2"), on_disk(home, "private")) == (content, 1)
    with refused("NOT_FOUND"):
        await read(chat, "a")

    await owner.DeleteConversation(chat_pb2.DeleteConversationRequest(id="task-2"))
    assert on_disk(home, "private") == 0


async def test_content_is_erased_with_a_conversation_past_its_age(chat, host, home, clock):
    await chat.send(upload("a", b"private" + bytes(100_000)))
    await chat.stop()
    settings = ChatSettings(keep_for="30d")
    await host.start("chat", open_chat(home, clock, host.link("scheduler", ROLE_SERVICE), settings))
    assert on_disk(home, "private")

    clock.advance(timedelta(days=31))

    await eventually(lambda: clock.advance(60) or not on_disk(home, "private"))


async def test_a_full_conversation_drops_its_oldest_content(chat, monkeypatch):
    monkeypatch.setattr(contents, "MAX_CONVERSATION_BYTES", 30)
    await chat.send(upload("other", b"a" * 10, "task-2"))
    for id in ("a", "b1", "b2", "b3", "c"):
        await chat.send(upload(id, id[0].encode() * 10))
    full = await chat.page()
    assert {item.artifact.content_state for item in full.items} == {STORED}

    await chat.send(upload("d", b"d"))

    changed = (await chat.watch(after_revision=full.revision).read()).items
    assert [(i.id, i.artifact.content_state) for i in changed] == [("a", DROPPED), ("d", STORED)]
    with refused("NOT_FOUND", "keeps its latest"):
        await read(chat, "a")
    assert await read(chat, "other", "task-2") == b"a" * 10


async def test_an_artifact_that_lacks_a_piece_is_not_served(chat):
    write = upload("a", bytes(PIECE_BYTES + 1))
    del write.pieces[0]
    await chat.send(write)
    await chat.write(put("link", artifact={"uri": "file:///a"}), put("note", note="x"))

    assert (await chat.item("a")).artifact.content_state == DROPPED
    for id in ("a", "link", "note"):
        with refused("NOT_FOUND", "no stored content"):
            await read(chat, id)


@pytest.mark.parametrize(
    ("number", "size"), [(-1, 1), (MAX_ARTIFACT_BYTES // PIECE_BYTES, 1), (0, PIECE_BYTES + 1)]
)
async def test_a_piece_outside_the_limits_is_refused(chat, number, size):
    write = batch("task-1")
    write.pieces.add(item_id="a", number=number, data=bytes(size))

    with refused("INVALID_ARGUMENT", "at most 20 MiB"):
        await chat.send(write)
