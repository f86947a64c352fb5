import asyncio
import random
import subprocess
from datetime import timedelta

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from pydantic import ValidationError

from shiftboss.access.v1.roles_pb2 import ROLE_SERVICE
from shiftboss.chat.v1 import chat_pb2, chat_pb2_grpc
from shiftboss_chat.recording.erasing import Eraser
from shiftboss_chat.recording.recorder import Recorder
from shiftboss_chat.search.indexing import Indexer
from shiftboss_chat.service import MIGRATIONS, open_chat
from shiftboss_chat.settings import ChatSettings
from shiftboss_chat.store import deletion
from shiftboss_chat.store.rows import find_conversation
from shiftboss_chat.store.writing import store
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import OutOfRange
from tests.chat.harness import add, batch, put
from tests.support.checks import eventually, refused

# The index stores trigrams with prefix compression. No other text has this character, so a trigram
# that leads up to it is stored with the character whole.
SECRET = "𝄞"


@pytest.fixture
def delete(host):
    stub = chat_pb2_grpc.ChatServiceStub(host.link("chat").channel)
    return lambda id: stub.DeleteConversation(chat_pb2.DeleteConversationRequest(id=id))


@pytest.fixture
async def database(host, home):
    opening = open_database(home.database("chat"), MIGRATIONS, ["secure_delete = ON"])
    return (await host.enter(opening)).value


def on_disk(home, text):
    # Closing the files in this process would drop the locks that the service has on them.
    files = subprocess.run(["cat", *home.path.glob("chat.db*")], capture_output=True, check=True)
    return files.stdout.count(text.encode())


async def test_a_deleted_conversation_is_gone_and_stays_gone(chat, delete, home):
    await chat.write(put("a", note="needle"), to="kept")
    await chat.write(put("a", note="needle private"), title="private")
    follower = chat.watch()
    await follower.read()
    with refused("PERMISSION_DENIED"):
        await chat.stub.DeleteConversation(chat_pb2.DeleteConversationRequest(id="task-1"))

    await delete("task-1")
    assert not on_disk(home, "private")
    with refused("NOT_FOUND", "was deleted"):
        await follower.read()

    await chat.send(batch("task-1", put("b", note="needle")), batch("new", put("a", note="hay")))
    assert {c.id for c in (await chat.conversations()).conversations} == {"kept", "new"}
    assert [hit.conversation_id for hit in (await chat.search("needle")).hits] == ["kept"]
    for call in (chat.conversation, chat.page, lambda: delete("task-1")):
        with refused("NOT_FOUND", "task-1"):
            await call()


async def erase_among_others(database, clock, seed, rounds):
    """Mix two conversations' items, change many, and delete the one that holds the secret."""
    recorder, indexer = Recorder(database, clock), Indexer(database, clock)
    draw = random.Random(seed)
    for version in range(rounds):
        changes = []
        for _ in range(60):
            id, word = draw.choice([("doomed", f"a{SECRET}{SECRET} "), ("kept", "abcdefghi ")])
            text = word * int(draw.lognormvariate(2.5, 1.5) + 1)
            fields = {"tool": {"command": text}, "complete": draw.random() < 0.5}
            item = put(f"{word}{draw.randrange(150)}", version, **fields)
            changes.append(batch(id, item, title=word))
        await recorder.record_runs(changes, "laptop")
        if draw.random() < 0.7:
            await indexer.caught_up()
    deleting = asyncio.create_task(
        Eraser(database, recorder, indexer, clock, None).delete("doomed")
    )
    while not deleting.done() or version < rounds + 20:
        version += 1
        await recorder.record_runs([batch("kept", add("late", version, note="z"))], "laptop")
    await deleting


@pytest.mark.parametrize("seed", range(3))
async def test_no_byte_of_the_text_stays_in_the_files(database, home, clock, seed):
    await erase_among_others(database, clock, seed, rounds=8)
    assert on_disk(home, "abcdefghi")
    assert on_disk(home, SECRET) == 0
    check = await database.read(lambda db: db.exec_driver_sql("PRAGMA integrity_check").scalar())
    assert check == "ok"


async def test_a_deletion_that_was_cut_short_is_finished_at_the_next_start(chat, home):
    await chat.write(put("a", note="private"))
    await chat.stop()
    async with open_database(home.database("chat"), MIGRATIONS) as database:
        await database.write(lambda db: deletion.mark_deleted(db, "task-1", 0))
    await chat.start()
    assert not (await chat.search("private")).hits
    await eventually(lambda: not on_disk(home, "private"))


async def test_a_new_epoch_reaches_a_follower_and_voids_its_revision(database, clock):
    recorder = Recorder(database, clock)
    await recorder.record_runs([batch("c", put("a", note="old"))], "laptop")
    follower = recorder.watch("c", 0)
    before = await anext(follower)

    def begin_anew(db):
        deletion.clear_items(db, find_conversation(db, "c").key)
        store(db, batch("c", put("b", note="new")), Timestamp(), describe=False)
        return {"c"}

    waiting = asyncio.ensure_future(anext(follower))
    await recorder.commit(begin_anew)
    with pytest.raises(OutOfRange, match="epoch"):
        await waiting
    after = await anext(recorder.watch("c", 0))
    assert (after.epoch, [(i.id, i.seq) for i in after.items]) == (before.epoch + 1, [("b", 1)])


async def test_conversations_past_their_age_are_deleted(chat, host, home, clock):
    for id, task in [("imported", ""), ("task-1", "1"), ("active", "")]:
        await chat.write(put("a", note=f"said in {id}"), to=id, task=task)
    clock.advance(timedelta(days=20))
    await chat.write(put("b", note="later"), to="active")
    await chat.stop()
    settings = ChatSettings(keep_for="30d")
    await host.start("chat", open_chat(home, clock, host.link("scheduler", ROLE_SERVICE), settings))
    assert len((await chat.conversations()).conversations) == 3

    clock.advance(timedelta(days=11))
    await eventually(lambda: clock.advance(60) or not on_disk(home, "said in imported"))
    assert [c.id for c in (await chat.conversations()).conversations] == ["active"]

    await chat.send(*(batch(id, put("c", note="again")) for id in ("imported", "task-1")))
    assert [hit.conversation_id for hit in (await chat.search("again")).hits] == ["task-1"]


def test_keeping_for_no_time_is_refused():
    with pytest.raises(ValidationError, match="for ever"):
        ChatSettings(keep_for="0")
