import contextlib
import sqlite3

from sqlalchemy import MetaData, create_engine

from shiftboss_chat.search.indexing import REST_SECONDS, Indexer
from shiftboss_chat.service import MIGRATIONS
from shiftboss_chat.store import trigrams
from shiftboss_chat.store.tables import Base
from shiftboss_common.db.schema import migrate
from shiftboss_common.db.storage import open_database
from tests.chat.harness import add, put
from tests.support.checks import assert_migrations_match, eventually


def test_the_migrations_build_the_tables(tmp_path):
    # FTS5's tables cannot be declared, so they are taken as they are.
    migrate(tmp_path / "own.db", MIGRATIONS)
    engine, metadata = create_engine(f"sqlite:///{tmp_path / 'own.db'}"), MetaData()
    metadata.reflect(engine, only=lambda name, _: name.startswith(("text_", "command_")))
    engine.dispose()
    for table in Base.metadata.sorted_tables:
        table.to_metadata(metadata)
    assert_migrations_match(metadata, MIGRATIONS, tmp_path)


def waiting(home):
    with contextlib.closing(sqlite3.connect(home.database("chat"))) as db:
        rows = db.execute("SELECT id FROM index_entries JOIN items ON key = item WHERE stamp")
        return [id for (id,) in rows]


async def test_an_unfinished_item_is_indexed_only_once_it_is_quiet(chat, home, clock):
    await chat.write(add("growing", 1, assistant="more "))
    for version in (2, 3):
        await eventually(lambda: clock.sleepers)
        await chat.write(add("growing", version, assistant="more "), put(f"n{version}", note="x"))
        clock.advance(REST_SECONDS)
        await eventually(lambda: waiting(home) == ["growing"])

    await eventually(lambda: clock.advance(REST_SECONDS) or not waiting(home))
    assert (await chat.search("more more more")).total == 1


async def test_caught_up_takes_in_everything_however_long(chat, home, clock):
    across_slices = (
        "x" * (trigrams.SLICE_BYTES - 4) + "世界の針" + "y" * trigrams.SLICE_BYTES + "zq"
    )
    await chat.write(put("long", note=across_slices), add("unfinished", 1, note="hay"))
    await chat.write(*(put(f"n{n}", note="hay") for n in range(trigrams.BATCH_ITEMS + 1)))
    await chat.stop()
    async with open_database(home.database("chat"), MIGRATIONS) as database:
        await Indexer(database, clock).caught_up()
    assert waiting(home) == []

    await chat.start()
    totals = [(await chat.search(query)).total for query in ("x世界の針y", "zq", "hay")]
    assert totals == [1, 1, trigrams.BATCH_ITEMS + 2]


async def test_each_slice_enters_and_leaves_the_index_once(chat, home, clock):
    """An indexing step can be repeated, when a caller cancels during its write."""
    command = "abc" + "x" * (trigrams.SLICE_BYTES - 4) + "世界の針" + "y" * trigrams.SLICE_BYTES
    await chat.write(put("long", tool={"command": command + "end"}))
    await chat.stop()

    def held(db):
        tables = (trigrams.TEXTS.trigrams, trigrams.COMMANDS.trigrams)
        return [{t for (t,) in db.exec_driver_sql(f"SELECT term FROM {name}")} for name in tables]

    async with open_database(home.database("chat"), MIGRATIONS) as database:
        batch = await database.read(lambda db: trigrams.waiting(db, 0))
        commands = {batch[0].item: command + "end"}
        for _ in range(2):
            await database.write(lambda db: trigrams.add_slices(db, batch, commands))
        indexer = Indexer(database, clock)
        await indexer.caught_up()
        for terms in await database.read(held):
            assert {"abc", "x世界", "針yy", "end"} <= terms

        await database.write(lambda db: db.exec_driver_sql("DELETE FROM folded_texts").rowcount)
        await indexer.forget_removed_text()
        assert await database.read(held) == [set(), set()]


async def test_a_command_is_one_as_soon_as_its_task_is_known_to_be_a_shell(chat, home, clock):
    await chat.write(put("prompt", user="make all"), directory="/app")
    await eventually(lambda: clock.advance(REST_SECONDS) or not waiting(home))
    assert not (await chat.search("make", commands_only=True)).hits
    with contextlib.closing(sqlite3.connect(home.database("chat"))) as db, db:
        db.execute("UPDATE conversations SET agent = 'shell'")
    (hit,) = (await chat.search("make", commands_only=True)).hits
    assert (hit.command, hit.directory) == ("make all", "/app")


async def test_a_pair_with_a_noncharacter_is_found_through_the_index(chat, home, clock):
    await chat.write(put("a", note="x\ufffe\uffff" + "hay " * 500))
    await eventually(lambda: clock.advance(REST_SECONDS) or not waiting(home))
    totals = [(await chat.search(pair)).total for pair in ("\ufffe\uffff", "x\ufffd")]
    assert totals == [1, 0]
