import pytest
from google.protobuf import json_format
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.chat.v1 import chat_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.service import MIGRATIONS
from shiftboss_chat.store import catalog, timeline
from shiftboss_chat.store.packing import item_columns
from shiftboss_chat.store.pages import parsable_start
from shiftboss_chat.store.trigrams import raw
from shiftboss_chat.store.writing import put_items, store
from shiftboss_common.contracts.item_text import readable_text
from shiftboss_common.db.storage import open_database
from shiftboss_common.text.plain import fold
from tests.chat.harness import batch, put

LONG = "世" * (3 << 19) + "The End"


@pytest.mark.parametrize(
    "body", [{"note": {"text": LONG}}, {"tool": {"title": "T", "diffs": [{"patch": LONG}]}}]
)
async def test_an_item_too_large_for_a_message_is_cut_found_and_read_whole(chat, home, body):
    whole = Item(id="big", seq=1, revision=1, complete=True, undone=True, create_time={}, **body)
    await chat.write(put("big", at=0, note="to be replaced"))
    async with open_database(home.database("chat"), MIGRATIONS) as database:
        row, text = item_columns(whole) | {"version": 0}, fold(readable_text(whole)).encode()
        await database.write(lambda db: put_items(db, 1, [row], [text]))

    watched = (await chat.watch().read()).items
    for cut in (*await chat.items(), *watched, await chat.item("big")):
        assert (cut.truncated, cut.undone, cut.seq) == (True, True, 1)
        assert len(readable_text(cut)) > 10_000
        assert readable_text(whole).startswith(readable_text(cut))
    assert (await chat.search("世the end")).hits[0].snippet.match == "世The End"
    pieces = chat.stub.ReadItem(chat_pb2.ReadItemRequest(conversation_id="task-1", id="big"))
    assert json_format.Parse("".join([p.json async for p in pieces]), Item()) == whole


@given(st.lists(st.text("a世", min_size=1, max_size=70), min_size=2, max_size=3), st.data())
def test_an_item_cut_anywhere_is_mended_into_its_start(texts, data):
    diffs = [{"path": "p", "patch": text} for text in texts[1:]]
    item = Item(run="r", undone=True, tool={"title": texts[0], "diffs": diffs, "exit_code": -1})
    start = item.SerializeToString()[: data.draw(st.integers(0, item.ByteSize()))]
    mended = Item.FromString(parsable_start(start, Item.DESCRIPTOR))
    assert readable_text(item).startswith(readable_text(mended))
    assert mended.ByteSize() > len(start) - 12


def steps_to_read(db, id, count):
    """Return how many instructions SQLite runs for each kind of read, in `count` items."""
    store(db, batch(id, put("first", assistant="hello")), Timestamp(), describe=False)
    db.exec_driver_sql(
        """WITH n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
        INSERT INTO items
            (conversation, seq, id, revision, version, kind, complete, create_time, body)
        SELECT conversation, i, i, i, 0, 1, 1, 0, body FROM n, items
        WHERE key = (SELECT max(key) FROM items)""",
        {"count": count},
    )
    db.exec_driver_sql(
        "UPDATE conversations SET item_count = ?, revision = ? WHERE id = ?", (count, count, id)
    )
    steps = [0]
    raw(db).set_progress_handler(lambda: steps.append(steps.pop() + 1), 1)
    for direction in chat_pb2.Direction.values():
        request = {"direction": direction, "seq": count // 2, "page_size": 20}
        page = timeline.list_items(db, chat_pb2.ListItemsRequest(conversation_id=id, **request))
        assert len(page.items) == 20
        steps.append(0)
    conversation = catalog.get_conversation(db, id)
    raw(db).set_progress_handler(None, 1)
    assert (conversation.item_count, conversation.last_assistant_message) == (count, "hello")
    return steps


async def test_reading_costs_the_same_in_100_000_items_as_in_100(home):
    async with open_database(home.database("chat"), MIGRATIONS) as database:
        few = await database.write(lambda db: steps_to_read(db, "few", 100))
        many = await database.write(lambda db: steps_to_read(db, "many", 100_000))
    assert all(cost <= 1.1 * base for cost, base in zip(many, few, strict=True)), (few, many)
