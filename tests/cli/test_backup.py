"""The backup's file: what goes into it, and what `restore` refuses."""

import contextlib
import errno
import gzip
import hashlib
import io
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from shiftboss_cli.daemon.backups import snapshots
from shiftboss_cli.daemon.backups.archive import Archive
from shiftboss_cli.daemon.backups.manifest import FORMAT, checksum_line
from shiftboss_cli.daemon.backups.restoring import restore_backup
from shiftboss_cli.daemon.backups.writing import write_backup
from shiftboss_common.db.schema import migrate
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_load.service import MIGRATIONS
from tests.support import damaging
from tests.support.checks import require_program
from tests.support.repositories import write

MANIFEST = {"format": 1, "shiftboss_version": "9.9", "create_time": "2027", "folders": {}}


@pytest.fixture
def old(home):
    migrate(home.database("load"), MIGRATIONS)
    write(home.path, {"token": "secret"})
    return home


@pytest.fixture
def new(tmp_path):
    return Home(tmp_path / "other" / "place")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "backup.tar.gz"


def forge(file, *entries, manifest=MANIFEST, summed=None):
    """Write a backup of (name, content) and (name, type, target) entries, with valid checksums."""
    sums = b""
    with tarfile.open(file, "w:gz") as tar:

        def add(name, content):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
            return checksum_line(hashlib.sha256(content).hexdigest(), name)

        for name, *rest in [("shiftboss-backup.json", json.dumps(manifest).encode()), *entries]:
            if len(rest) == 1:
                sums += add(name, *rest)
            else:
                entry = tarfile.TarInfo(name)
                entry.type, entry.linkname = rest
                tar.addfile(entry)
        add("SHA256SUMS", sums if summed is None else summed)


def folder(name):
    return name, tarfile.DIRTYPE, ""


def assert_refused(file, new, words):
    around = set(new.path.parents[1].rglob("*"))
    with pytest.raises(ShiftbossError, match=words):
        restore_backup(file, new)
    assert set(new.path.parents[1].rglob("*")) == around


def test_all_but_what_belongs_to_the_old_machine_comes_along(old, new, file, tmp_path):
    kept = {
        "of-a-later-version/new.file": "new",
        "worktrees/p/1/Cargo.lock": "lock",
        "worktrees/p/1/logs/test.db-wal": "not ours",
        "worktrees/p/1/odd \\ name\n\udcff" + "x" * 200: "odd",
        "depots/a.git/refs/heads/main": "ref",
    }
    left = [
        "endpoints.json",
        "locks/server",
        "logs/server.log",
        "scratch/x",
        "adapters/x",
        "unsaved/x",
    ]
    left += ["depots/a.git/refs/heads/main.lock", "depots/scratch/x", "before-upgrade/x.db"]
    write(old.path, kept | dict.fromkeys(left, ""))
    (old.path / "worktrees/p/1/Cargo.lock").chmod(0o751)
    (old.path / "worktrees/p/1/python").symlink_to("/usr/bin/python3")
    os.mkfifo(old.path / "worktrees/p/1/pipe")
    write(tmp_path, {"dotfiles/config.toml": "# mine"})
    old.config.symlink_to(tmp_path / "dotfiles/config.toml")

    write_backup(old, file)
    restore_backup(file, new)

    assert {name: (new.path / name).read_text() for name in kept} == kept
    assert not any((new.path / name).exists() for name in left)
    assert (new.path / "worktrees/p/1/Cargo.lock").stat().st_mode & 0o777 == 0o751
    assert str((new.path / "worktrees/p/1/python").readlink()) == "/usr/bin/python3"
    assert (new.config.is_symlink(), new.config.read_text()) == (False, "# mine")
    assert [path.stat().st_mode & 0o777 for path in (file, new.path)] == [0o600, 0o700]
    assert list(file.parent.iterdir()) == [file]
    # Standard tools can read the backup too.
    subprocess.run([require_program("tar"), "xzf", file], cwd=file.parent, check=True)
    check = [require_program("sha256sum"), "--quiet", "--strict", "-c", "SHA256SUMS"]
    subprocess.run(check, cwd=file.parent, check=True)


def become(path, kind):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    KINDS[kind](path)


KINDS = {
    "gone": lambda path: None,
    "file": lambda path: path.write_text("new"),
    "folder": lambda path: write(path, {"inner": "new"}),
    "link": lambda path: path.symlink_to("steady"),
    "pipe": os.mkfifo,
}


@pytest.mark.parametrize("after", KINDS)
@pytest.mark.parametrize("before", ["file", "folder", "link"])
def test_an_entry_may_turn_into_anything_just_before_it_is_read(
    old, new, file, monkeypatch, before, after
):
    folders = [old.path / name for name in ("worktrees/p/1", "desktops/local/1/home")]
    for place in folders:
        write(place, {"steady": "kept"})
        become(place / "shifty", before)
    take, left = Archive.take, {place / "shifty" for place in folders}

    def change_and_take(archive, name, path, status):
        if path in left:
            left.remove(path)
            become(path, after)
        take(archive, name, path, status)

    monkeypatch.setattr(Archive, "take", change_and_take)

    write_backup(old, file)
    restore_backup(file, new)

    assert not left
    assert [path.read_text() for path in new.path.glob("[dw]*/**/steady")] == ["kept", "kept"]
    if after == "file" and before != "folder":
        assert (new.path / "worktrees/p/1/shifty").read_text() == "new"


@pytest.mark.parametrize("name", ["worktrees/p/1/out", "spool/1/out", "desktops/local/1/log"])
def test_a_large_file_may_shrink_while_it_is_read(old, new, file, monkeypatch, name):
    content = random.Random(0).randbytes(3 << 20)
    write(old.path, {name: ""})
    (path := old.path / name).write_bytes(content)
    fstat = os.fstat

    def shrink_once_measured(descriptor):
        if os.path.samestat(status := fstat(descriptor), path.stat()):
            os.truncate(path, 1500_000)
        return status

    monkeypatch.setattr(os, "fstat", shrink_once_measured)

    write_backup(old, file)

    with tarfile.open(file) as tar:
        assert tar.extractfile(f"home/{name}").read() == content[:1500_000]
    restore_backup(file, new)


def test_a_tasks_file_that_may_not_be_read_is_named_and_a_key_is_never_skipped(
    old, file, monkeypatch
):
    write(old.path, {"worktrees/p/1/roots": ""})
    real_open, forbidden = os.open, {old.path / "worktrees/p/1/roots"}

    def refuse(path, *arguments, **options):  # File modes do not stop root, so simulate the error.
        if Path(path) in forbidden:
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)

    assert set(write_backup(old, file)) == forbidden
    forbidden.add(old.token)
    with pytest.raises(PermissionError):
        write_backup(old, file.with_name("other"))


def test_a_backup_inside_the_home_does_not_hold_itself(old):
    write_backup(old, old.path / "backup.tar.gz")

    with tarfile.open(old.path / "backup.tar.gz") as tar:
        assert [name for name in tar.getnames() if name.startswith("home/")] == [
            *("home/load.db", "home/spool", "home/token")
        ]


@pytest.mark.slow
def test_a_large_file_goes_through_in_little_memory(old, new, file):
    with (old.path / "large").open("wb") as large:
        large.truncate(48 << 20)
    tracemalloc.start()
    try:
        write_backup(old, file)
        restore_backup(file, new)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (new.path / "large").stat().st_size == 48 << 20 and peak < 16 << 20


@pytest.mark.slow
def test_databases_that_are_being_written_are_taken_at_one_instant(home, tmp_path):
    """The counters are incremented in turn, so in a snapshot a later one is 0 or 1 behind."""
    paths = [home.database(name) for name in "abc"]
    for path in paths:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("CREATE TABLE alembic_version AS SELECT 0 AS version_num")
    script = (
        "import sqlite3, sys, time\n"
        "all = [sqlite3.connect(path, isolation_level=None) for path in sys.argv[1:]]\n"
        "for db in all: db.execute('PRAGMA synchronous = OFF')\n"
        "print(flush=True)\n"
        "while not time.sleep(0.0002):\n"
        "    for db in all: db.execute('UPDATE alembic_version SET version_num = version_num + 1')"
    )
    seen = []
    with subprocess.Popen([sys.executable, "-c", script, *paths], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            while len({counts[0] for counts in seen}) < 5:
                (copies := tmp_path / str(len(seen))).mkdir()
                snapshots.take(home, copies, copies)
                seen.append([count_in(copies / path.name) for path in paths])
        finally:
            signals.send(writer, signal.SIGKILL)

    assert all(a >= b >= c >= a - 1 for a, b, c in seen), seen


def count_in(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT version_num FROM alembic_version").fetchone()[0]


@pytest.mark.parametrize("harm", damaging.ALL)
def test_a_damaged_database_is_not_passed_off_as_good(old, file, harm):
    harm(old.database("load"))
    before = damaging.contents_of(old.database("load"))

    with pytest.raises(ShiftbossError, match=f"{old.database('load')} is damaged"):
        write_backup(old, file)

    assert not list(file.parent.iterdir())
    assert damaging.contents_of(old.database("load")) == before


def test_backup_overwrites_nothing_and_needs_a_server_and_a_folder(old, new, file):
    file.write_text("mine")
    with pytest.raises(ShiftbossError, match="is there already"):
        write_backup(old, file)
    with pytest.raises(ShiftbossError, match="There is no folder"):
        write_backup(old, file.parent / "typo" / "file")
    with pytest.raises(ShiftbossError, match="nothing to back up"):
        write_backup(new, file.with_name("other"))

    assert [path.read_text() for path in file.parent.iterdir()] == ["mine"]
    assert not new.path.exists()


def test_a_home_that_is_not_empty_is_left_as_it_is(old, new, file):
    write_backup(old, file)
    write(new.path, {"config.toml": "# mine"})

    assert_refused(file, new, r"not empty \(it has config.toml\)")


def test_what_a_killed_restore_left_does_not_stop_the_next(old, new, file):
    write_backup(old, file)
    write(new.path, {".restoring/token": "half", "locks/endpoints": ""})

    restore_backup(file, new)

    assert new.token.read_text() == "secret" and not (new.path / ".restoring").exists()


def test_a_file_that_is_cut_or_changed_anywhere_is_refused(old, new, file):
    write_backup(old, file)
    whole = file.read_bytes()
    plain = gzip.decompress(whole)
    for place in [*range(0, len(whole), len(whole) // 12), len(whole) - 5, len(whole) - 1]:
        file.write_bytes(whole[:place])
        assert_refused(file, new, "nothing was restored")
    for place in range(0, len(plain), len(plain) // 25):
        changed = plain[:place] + bytes([plain[place] ^ 1]) + plain[place + 1 :]
        file.write_bytes(gzip.compress(changed, 1)[:-8] + whole[-8:])  # With the old checksum.
        assert_refused(file, new, "nothing was restored")


@pytest.mark.parametrize(
    "content",
    [b"", b"words", gzip.compress(b"x"), gzip.compress(bytes(2048))],
    ids=["empty", "text", "gzip", "empty tar"],
)
def test_another_kind_of_file_is_refused(new, file, content):
    file.write_bytes(content)

    assert_refused(file, new, "is not a Shiftboss backup")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([("home/../escaped", b"")], "outside the home"),
        ([("{tmp}/escaped", b"")], "outside the home"),
        ([("home/{tmp}/escaped", b"")], "outside the home"),
        ([("beside", b"")], "outside the home"),
        (
            [folder("home/a"), ("home/a/b", tarfile.SYMTYPE, "{tmp}"), ("home/a/b/escaped", b"")],
            "outside the home",
        ),
        ([("home/chat.db", tarfile.SYMTYPE, "{tmp}/escaped")], "of a kind"),
        ([("home/token", tarfile.LNKTYPE, "{tmp}/out/backup.tar.gz")], "of a kind"),
        ([("home/pipe", tarfile.FIFOTYPE, "")], "of a kind"),
        ([("home/token", b"a"), ("home/token", b"b")], "cannot be put in its place"),
        ([("home/" + "x" * (2 << 20), b"")], "header is too long"),
        ([("home/chat.db", b"junk" * 1024)], "chat.db is damaged"),
    ],
)
def test_an_entry_that_no_backup_has_is_refused(new, file, tmp_path, entries, words):
    def filled(word):
        return word.replace("{tmp}", str(tmp_path)) if isinstance(word, str) else word

    forge(file, *(map(filled, entry) for entry in entries))

    assert_refused(file, new, words)


def test_wrong_checksums_are_refused(new, file):
    forge(file, ("home/token", b"a"), summed=b"")

    assert_refused(file, new, "checksums do not match")


def test_a_newer_format_or_database_is_refused_and_a_new_field_is_not(old, new, file):
    forge(file, manifest=MANIFEST | {"format": FORMAT + 1})
    assert_refused(file, new, r"newer Shiftboss \(9.9\)")

    with contextlib.closing(sqlite3.connect(old.database("load"))) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '29990101T0000_later'")
    forge(file, ("home/load.db", old.database("load").read_bytes()))
    assert_refused(file, new, r"newer Shiftboss \(9.9\)")

    forge(file, ("home/token", b"a"), manifest=MANIFEST | {"added": "later"})
    restore_backup(file, new)
    assert new.token.read_text() == "a"
