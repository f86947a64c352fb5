"""Attached files with attempts, secrets, and a backup."""

import pytest

from tests.e2e.test_artifacts import read
from tests.e2e.test_backup import AGENT, new  # noqa: F401 - A fixture.
from tests.support.checks import wait_until
from tests.support.repositories import make_repository

pytestmark = pytest.mark.slow

SECRET = "hunter2hunter2"


def test_each_attempt_gets_the_file_after_a_restore_and_shows_it_masked(boss, new, tmp_path):  # noqa: F811
    (log := tmp_path / "app.log").write_text(content := f"private words, token={SECRET}\n")
    repository = make_repository(tmp_path / "repo", {"a": "a"})
    boss.configure(AGENT)
    boss.up()(
        *("run", "-C", repository, "--each", "scripted,scripted", "--access", "full"),
        *("--attach", log, "--env", f"API_TOKEN={SECRET}", "--column", "later"),
        f"run cat {new.home}/spool/$SHIFTBOSS_RUN_ID/attached/*/* | tr a-z A-Z",
    )
    log.unlink()
    boss("backup", tmp_path / "backup.tar.gz")
    boss("down")

    new("restore", tmp_path / "backup.tar.gz")
    new.up()("resume", "--all")

    for id in (1, 2):
        new("board", "move", id, "now")
        new("wait", id)
        items = new.json("logs", id)["items"]
        [seq] = (item["seq"] for item in items if "artifact" in item)
        [output] = (item["tool"]["output"] for item in items if "tool" in item)
        assert output == content.upper()  # The agent has the original.
        shown = new("export", id, "--file", seq, "-o", "-").stdout
        assert shown.startswith("private words, token=") and SECRET not in shown
    new("delete", 1, 2, "--yes")
    wait_until(
        lambda: not any(b"private words" in read(f) for f in new.home.rglob("*") if f.is_file())
    )
