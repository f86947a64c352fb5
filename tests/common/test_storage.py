import asyncio
import sqlite3
import threading

import pytest

from shiftboss_common.db import storage
from shiftboss_common.db.schema import migrate
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import FailedPrecondition, NotFound, ResourceExhausted, Unavailable
from tests.support.checks import eventually

FIRST, SECOND = "20260101T0000_first", "20260102T0000_second"


def add_migration(folder, name, before, *statements):
    body = "".join(f"    op.execute({statement!r})\n" for statement in statements)
    (folder / f"{name}.py").write_text(
        f"from alembic import op\nrevision = {name!r}\ndown_revision = {before!r}\n"
        f"def upgrade():\n{body}"
    )


@pytest.fixture
def migrations(tmp_path):
    folder = tmp_path / "odd 100% name"
    folder.mkdir()
    add_migration(folder, FIRST, None, "CREATE TABLE notes (text)")
    return folder


def insert(text):
    return lambda db: db.exec_driver_sql("INSERT INTO notes VALUES (?)", (text,)).lastrowid


def notes(db):
    return db.exec_driver_sql("SELECT text FROM notes").scalars().all()


async def test_page_caches_are_emptied_after_use_but_not_during_it(
    tmp_path, migrations, monkeypatch
):
    monkeypatch.setattr(storage, "_CACHE_SECONDS", 0.001)
    reading, writing, may_end = [], [], threading.Event()

    def long_read(db):
        db.connection.dbapi_connection.set_trace_callback(reading.append)
        may_end.wait()
        return notes(db)

    def write(db):
        db.connection.dbapi_connection.set_trace_callback(writing.append)

    async with open_database(tmp_path / "a.db", migrations) as database:
        read = asyncio.ensure_future(database.read(long_read))
        try:
            await database.write(write)
            await eventually(lambda: "PRAGMA shrink_memory" in writing)
            await database.write(write)  # On the same thread, so the release is over.
            assert not reading
        finally:
            may_end.set()
        await read
        await eventually(lambda: "PRAGMA shrink_memory" in reading)


async def test_a_failed_write_spoils_no_other_in_its_batch(tmp_path, migrations):
    def fail(db):
        insert("half done")(db)
        raise NotFound("no")

    async with open_database(tmp_path / "a.db", migrations) as database:
        results = await asyncio.gather(
            *map(database.write, [insert("a"), fail, insert("b")]), return_exceptions=True
        )
        assert [type(result) for result in results] == [int, NotFound, int]
        assert await database.read(notes) == ["a", "b"]


async def test_waiting_writes_share_one_commit(tmp_path, migrations):
    statements = []

    def trace(db):
        db.connection.driver_connection.set_trace_callback(statements.append)

    async with open_database(tmp_path / "a.db", migrations) as database:
        await database.write(trace)
        statements.clear()
        await asyncio.gather(*(database.write(insert(str(n))) for n in range(50)))
    assert statements.count("COMMIT") == 1


async def test_reads_go_on_during_a_write_and_do_not_see_it(tmp_path, migrations):
    inside, release = threading.Event(), threading.Event()

    def slow(db):
        insert("new")(db)
        inside.set()
        release.wait()

    async with open_database(tmp_path / "a.db", migrations) as database:
        changed = database.changed.next()
        writing = asyncio.create_task(database.write(slow))
        await asyncio.to_thread(inside.wait)
        seen, woken = await database.read(notes), changed.is_set()
        release.set()
        await writing
        assert (seen, woken, changed.is_set()) == ([], False, True)


async def test_a_full_disk_is_named_and_loses_nothing(tmp_path, migrations):
    async with open_database(tmp_path / "a.db", migrations, ["max_page_count = 20"]) as database:
        await database.write(insert("kept"))
        with pytest.raises(ResourceExhausted, match="is full"):
            await database.write(insert("x" * 1_000_000))
        await database.write(insert("later"))
        assert await database.read(notes) == ["kept", "later"]


def test_a_newer_database_is_refused_untouched(tmp_path, migrations):
    path = tmp_path / "a.db"
    add_migration(migrations, SECOND, FIRST, "CREATE TABLE more (text)")
    migrate(path, migrations)
    (migrations / f"{SECOND}.py").unlink()
    before = path.read_bytes()

    with pytest.raises(FailedPrecondition, match="newer Shiftboss"):
        migrate(path, migrations)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_refused_untouched(tmp_path, migrations):
    path = tmp_path / "a.db"
    path.write_bytes(b"junk" * 1000)
    with pytest.raises(Unavailable, match="is damaged"):
        migrate(path, migrations)
    assert path.read_bytes() == b"junk" * 1000


def test_a_failed_migration_changes_nothing(tmp_path, migrations):
    path = tmp_path / "a.db"
    migrate(path, migrations)
    add_migration(migrations, SECOND, FIRST, "DROP TABLE notes", "NOT SQL")
    with pytest.raises(Exception, match="NOT SQL"):
        migrate(path, migrations)
    assert sqlite3.connect(path).execute("SELECT * FROM notes").fetchall() == []
