import sqlite3

import pytest

from shiftboss_chat.service import MIGRATIONS
from shiftboss_common.db import sqlite_features
from shiftboss_common.db.schema import migrate
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.checkup.machine import check_sqlite


def test_an_old_sqlite_is_a_fault_and_opens_no_database(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))

    assert check_sqlite().state == "fault"
    with pytest.raises(FailedPrecondition, match=r"older than 3\.35; install Shiftboss with"):
        migrate(tmp_path / "chat.db", MIGRATIONS)
    assert list(tmp_path.iterdir()) == []


def test_a_build_without_full_text_search_is_named(monkeypatch):
    def deny_virtual_tables(action, *_):
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_CREATE_VTABLE else sqlite3.SQLITE_OK

    def connect(path, connect=sqlite3.connect):
        db = connect(path)
        db.set_authorizer(deny_virtual_tables)
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)

    assert sqlite_features.problem().endswith("was built without FTS5")
