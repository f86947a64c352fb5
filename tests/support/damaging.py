"""Ways to corrupt a database file."""

import contextlib
import sqlite3


def garbage(path):
    path.write_bytes(b"junk" * (path.stat().st_size // 4))


def emptied(path):
    path.write_bytes(b"")


def halved(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 // 4096 * 4096])


def one_byte_short(path):
    path.write_bytes(path.read_bytes()[:-1])


def zeroed_in_the_middle(path):
    third = path.stat().st_size // 3 // 4096 * 4096
    overwrite(path, third, bytes(third))


def foreign(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE recipes (name)")


def missing(path):
    path.unlink()


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def contents_of(path):
    """Return the database file and its write-ahead log. An empty log counts as a missing one."""
    files = (path, path.with_name(f"{path.name}-wal"))
    return [file.read_bytes() if file.exists() else b"" for file in files]


ALL = (garbage, emptied, halved, one_byte_short, zeroed_in_the_middle, foreign, missing)
