"""Damaged databases, and the copy that is taken before a migration."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from shiftboss_common.db import damage
from shiftboss_common.db.schema import migrate
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import FailedPrecondition, Unavailable
from tests.common.test_storage import FIRST, SECOND, add_migration, insert, notes
from tests.support import damaging

FRAME_BYTES = 24 + 4096
ROWS = 200


@pytest.fixture
def migrations(tmp_path):
    (folder := tmp_path / "migrations").mkdir()
    add_migration(folder, FIRST, None, "CREATE TABLE notes (text)")
    return folder


@pytest.fixture
async def path(tmp_path, migrations):
    async with open_database(tmp_path / "a.db", migrations) as database:
        await database.write(lambda db: [insert("x" * 1000)(db) for _ in range(ROWS)])
    return database.path


@pytest.fixture
def crashed(path, tmp_path):
    """A database as a killed process leaves it, with five one-frame commits in its log."""
    (folder := tmp_path / "crashed").mkdir()
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        for number in range(5):
            db.execute("UPDATE notes SET text = ? WHERE rowid = 1", (str(number) * 1000,))
        for file in tmp_path.glob("a.db*"):
            shutil.copy(file, folder)
    assert (folder / "a.db-wal").stat().st_size == 32 + 5 * FRAME_BYTES
    return folder / "a.db"


def rows_in(path, query="SELECT text FROM notes"):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [value for (value,) in db.execute(query)]


def assert_refused_untouched(path, migrations):
    before = damaging.contents_of(path)
    for _ in range(2):  # The first refusal must not wipe out the evidence.
        with pytest.raises(Unavailable, match=f"{path} is damaged .* left untouched"):
            migrate(path, migrations)
    assert damaging.contents_of(path) == before


@pytest.mark.parametrize("harm", damaging.ALL)
def test_a_damaged_file_is_refused_untouched_until_it_is_moved_away(path, migrations, harm):
    harm(path)

    assert_refused_untouched(path, migrations)

    for file in path.parent.glob("a.db*"):
        file.unlink()
    migrate(path, migrations)
    assert rows_in(path) == []


def test_the_database_of_another_service_is_not_called_newer(path, tmp_path):
    (others := tmp_path / "others").mkdir()
    add_migration(others, SECOND, None, "CREATE TABLE tasks (text)")

    assert_refused_untouched(path, others)


@pytest.mark.parametrize(
    ("offset", "has_index"),
    [
        pytest.param(0, False, id="its header"),
        pytest.param(32 + FRAME_BYTES + 2000, False, id="a page in the middle"),
        pytest.param(32 + FRAME_BYTES + 8, False, id="a salt in the middle"),
        pytest.param(32 + 4 * FRAME_BYTES + 2000, True, id="the last commit, which the index has"),
    ],
)
def test_a_log_that_would_lose_commits_is_refused(crashed, migrations, offset, has_index):
    damaging.overwrite(crashed.with_name("a.db-wal"), offset, b"\xff" * 8)
    if not has_index:
        crashed.with_name("a.db-shm").unlink()

    assert_refused_untouched(crashed, migrations)


def test_sqlite_alone_loses_the_commits_after_a_bad_frame_and_reports_no_fault(crashed):
    """If this fails, SQLite may have learned what `write_ahead` is for."""
    damaging.overwrite(crashed.with_name("a.db-wal"), 32 + FRAME_BYTES + 2000, b"\xff" * 8)

    assert rows_in(crashed, "PRAGMA integrity_check") == ["ok"]
    assert rows_in(crashed)[0] == "0" * 1000  # The first of five commits.


def test_a_log_is_not_thrown_away_with_its_missing_database(crashed, migrations):
    crashed.unlink()
    crashed.with_name("a.db-note").unlink()

    assert_refused_untouched(crashed, migrations)


@pytest.mark.parametrize(("torn_bytes", "last"), [(0, "4"), (100, "3")])
def test_what_a_kill_or_a_power_cut_leaves_is_no_damage(crashed, migrations, torn_bytes, last):
    os.truncate(crashed.with_name("a.db-wal"), 32 + 5 * FRAME_BYTES - torn_bytes)
    if torn_bytes:  # The index records a commit only once the commit is on disk.
        crashed.with_name("a.db-shm").unlink()

    migrate(crashed, migrations)

    assert rows_in(crashed)[0] == last * 1000


async def test_damage_that_a_read_meets_stops_all_writing(path, migrations):
    async with open_database(path, migrations) as database:
        await database.write(insert("in the log"))
        damaging.zeroed_in_the_middle(path)
        before = damaging.contents_of(path)

        with pytest.raises(Unavailable, match=f"{path} is damaged"):
            await database.read(notes)
        with pytest.raises(Unavailable, match=f"{path} is damaged"):
            await database.write(insert("on a page that is sound"))

    assert damaging.contents_of(path) == before
    assert_refused_untouched(path, migrations)


async def test_damage_that_nothing_met_is_not_written_over_at_the_end(path, migrations):
    async with open_database(path, migrations) as database:
        await database.write(insert("in the log"))
        damaging.zeroed_in_the_middle(path)
        before = damaging.contents_of(path)

    assert damaging.contents_of(path) == before


def test_a_sound_database_is_one_file_once_it_is_closed(path):
    assert sorted(file.name for file in path.parent.glob("a.db*")) == ["a.db", "a.db-note"]


def test_a_large_file_is_read_whole_only_when_there_is_cause(path, migrations, monkeypatch):
    monkeypatch.setattr(damage, "_SMALL_BYTES", 0)
    marker = damage.StateMarker(path)
    assert marker.required_depth() == damage.Depth.MINIMAL
    marker.mark_open()
    assert marker.required_depth() == damage.Depth.MINIMAL
    marker.mark_suspect()
    assert marker.required_depth() == damage.Depth.PAGES

    marker.mark_closed()
    damaging.zeroed_in_the_middle(path)
    os.utime(path, (1, 1))

    assert_refused_untouched(path, migrations)


def test_each_migration_leaves_a_copy_and_the_last_two_are_kept(crashed, migrations):
    names = [FIRST, SECOND, "20260103T0000_third", "20260104T0000_fourth"]
    for before, name in itertools.pairwise(names):
        add_migration(migrations, name, before, f"INSERT INTO notes VALUES ('{name}')")
        migrate(crashed, migrations)
    migrate(crashed, migrations)

    copies = sorted(crashed.with_name("before-upgrade").iterdir())

    assert [copy.name for copy in copies] == [f"a.{name}.db" for name in names[1:3]]
    assert {copy.stat().st_mode & 0o777 for copy in copies} == {0o600}
    assert rows_in(copies[-1]) == rows_in(crashed)[:-1]


def test_a_copy_has_what_was_only_in_the_log_and_is_the_way_back(crashed, migrations):
    add_migration(migrations, SECOND, FIRST, "DELETE FROM notes")
    migrate(crashed, migrations)
    (migrations / f"{SECOND}.py").unlink()

    for file in crashed.parent.glob("a.db*"):
        file.unlink()
    shutil.copy(crashed.with_name("before-upgrade") / f"a.{FIRST}.db", crashed)
    migrate(crashed, migrations)

    assert rows_in(crashed) == ["4" * 1000] + ["x" * 1000] * (ROWS - 1)


def test_without_a_copy_there_is_no_migration(path, migrations):
    add_migration(migrations, SECOND, FIRST, "DELETE FROM notes")
    path.with_name("before-upgrade").write_text("in the way")
    before = damaging.contents_of(path)

    with pytest.raises(FailedPrecondition, match="not upgraded, since it could not be copied"):
        migrate(path, migrations)

    assert damaging.contents_of(path) == before


@pytest.mark.slow
def test_processes_that_start_at_once_migrate_once(path, migrations):
    add_migration(migrations, SECOND, FIRST, "INSERT INTO notes VALUES ('migrated')")
    script = (
        "import sys, pathlib, alembic.command; from shiftboss_common.db.schema import migrate\n"
        "print(flush=True); input(); migrate(*map(pathlib.Path, sys.argv[1:]))"
    )
    command, pipe = [sys.executable, "-c", script, path, migrations], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        both = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe)) for _ in "ab"
        ]
        for process in both:
            process.stdout.readline()
        for process in both:
            os.write(process.stdin.fileno(), b"\n")

    assert [process.returncode for process in both] == [0, 0]
    assert rows_in(path)[ROWS:] == ["migrated"]
    assert len(rows_in(path.with_name("before-upgrade") / f"a.{FIRST}.db")) == ROWS
